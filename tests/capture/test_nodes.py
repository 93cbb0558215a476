import time
from collections import Counter

import networkx
import pytest
import torch
import torchviz
from torch import nn

import graphscope as gs
from benchmarks import workloads
from tests.support.clock import steady_clock
from tests.support.programs import mlp, next_line, nodes_of

WORKLOADS = {
    "gpt2": lambda: workloads.gpt2(thin=True),
    "encoder": workloads.encoder,
    "lstm": lambda: workloads.lstm(20),
}


def test_a_node_has_its_op_module_line_shape_and_time():
    model = mlp()
    with gs.record(model) as rec:
        line = next_line()
        output = model(torch.randn(3, 4))
        output.sum().backward()
    first, last = nodes_of(rec.steps[0], "AddmmBackward0")
    assert (first.module, first.shapes, first.dtype) == ("0", ((3, 8),), "float32")
    assert (last.module, last.file, last.line) == ("3", __file__, line)
    assert last.source == "output = model(torch.randn(3, 4))"
    assert last.seconds > 0
    (total,) = nodes_of(rec.steps[0], "SumBackward0")
    assert (total.module, total.line, total.shapes) == (None, line + 1, ((),))


@pytest.mark.parametrize("name", WORKLOADS)
def test_nodes_and_edges_agree_with_torchviz(name):
    model, forward = WORKLOADS[name]()
    loss = forward()
    theirs = torchviz.make_dot(loss).body
    graph = gs.snapshot(loss, model).graph

    labels = {
        line.split()[0]: line.split("label=")[1].rstrip("]\n")
        for line in theirs
        if "label=" in line and "fillcolor" not in line
    }
    pairs = [line.split()[0:3:2] for line in theirs if "->" in line]
    their_edges = Counter((labels[a], labels[b]) for a, b in pairs if {a, b} <= labels.keys())
    ops = dict(graph.nodes(data="op"))
    assert Counter(ops.values()) == Counter(labels.values())
    assert Counter((ops[a], ops[b]) for a, b in graph.edges()) == their_edges


def test_edges_carry_slot_and_output_number():
    x = torch.randn(4, requires_grad=True)
    left, right = x.chunk(2)
    graph = gs.snapshot((right - left).sum()).graph
    assert isinstance(graph, networkx.MultiDiGraph)
    wires = [(d["slot"], d["output"]) for _, to, d in graph.edges(data=True) if to == 2]
    assert graph.nodes[2]["op"] == "SubBackward0"
    assert sorted(wires) == [(0, 1), (1, 0)]


def test_rows_are_in_topological_order_after_writes_through_views():
    x = torch.randn(4, 4, requires_grad=True)
    base = x * 2
    view = base[0]
    base.mul_(3)
    edges = gs.snapshot(view.sin().sum()).nodes.structure.edges
    assert len(edges) == 5
    assert (edges.source < edges.target).all()


@pytest.mark.parametrize("name", WORKLOADS)
def test_node_times_account_for_backward(name):
    model, forward = WORKLOADS[name]()
    weights = list(model.parameters())
    for weight in weights:
        weight.register_hook(lambda _: time.sleep(1))
        weight.register_post_accumulate_grad_hook(lambda _: time.sleep(1))
    with steady_clock(), gs.record(model) as rec:
        forward().backward()
    (step,) = rec.steps
    assert step.backward_seconds == pytest.approx(2 * len(weights), abs=0.1)
    assert 0.999 <= sum(node.seconds for node in step.nodes) / step.backward_seconds <= 1


def test_hotspots_and_modules_add_up():
    model, forward = workloads.encoder()
    with gs.record(model) as rec:
        forward().backward()
    step = rec.steps[0]
    seconds = sum(node.seconds for node in step.nodes)
    for by in ("line", "module", "op"):
        spots = step.hotspots(by=by)
        assert sum(spot.seconds for spot in spots) == pytest.approx(seconds)
        assert sum(spot.saved_bytes for spot in spots) == step.saved_bytes
        assert spots[0].seconds == max(spot.seconds for spot in spots)
    layer = step.modules["layers.2"]
    inside = [node for node in step.nodes if (node.module or "").startswith("layers.2")]
    assert (layer.type, layer.calls, layer.nodes) == ("TransformerEncoderLayer", 1, len(inside))
    assert layer.backward_seconds == pytest.approx(sum(node.seconds for node in inside))
    assert 0 < layer.forward_seconds < step.modules[""].forward_seconds
    with pytest.raises(ValueError, match='"line", "module" or "op"'):
        step.hotspots(by="file")


def test_backward_alone_has_names_and_times_and_says_how_to_get_lines():
    model = mlp()
    loss = model(torch.randn(3, 4)).sum()
    with gs.record(model) as rec:
        loss.backward()
    (step,) = rec.steps
    assert {node.parameter for node in step.nodes} == {None, *dict(model.named_parameters())}
    assert all(node.seconds is not None and node.line is None for node in step.nodes)
    assert "move it inside `with gs.record(model):`" in str(rec)


def test_a_snapshot_runs_nothing_and_has_lines_inside_a_recording():
    model = mlp()
    with gs.record(model):
        line = next_line()
        loss = model(torch.randn(3, 4)).sum()
        step = gs.snapshot(loss)
    assert {node.line for node in step.nodes} == {line}
    assert {node.seconds for node in step.nodes} == {None}
    assert model[0].weight.grad is None
    loss.backward()


def test_gradient_norms_match_the_gradients():
    model = mlp()
    with gs.record(model, gradients=True) as rec:
        model(torch.randn(3, 4)).sum().backward()
    norms = {node.parameter: node.gradient_norm for node in rec.steps[0].nodes if node.parameter}
    assert norms == pytest.approx({n: p.grad.norm().item() for n, p in model.named_parameters()})
    assert all(node.finite for node in rec.steps[0].nodes)


def test_lines_that_read_values_on_the_host_are_listed():
    x = torch.randn(3, requires_grad=True)
    with gs.record() as rec:
        y = x * 2
        line = next_line()
        y[y > 0].sum().item()
        y.sum().backward()
    reads = {(read.call, read.location.line) for read in rec.steps[0].host_reads}
    assert reads == {("item", line), ("boolean index", line)}


def test_a_fingerprint_ignores_order_and_names_but_not_sharing_or_shapes():
    def of(build, width=3):
        return gs.snapshot(build(torch.randn(width, requires_grad=True))).fingerprint

    def reordered(x):
        right = x.cos()
        return x.sin() - right

    def shared(x):
        y = x.sin()
        return y * y

    assert of(lambda x: x.sin() - x.cos()) == of(reordered)
    assert of(lambda x: x.sin() + x.cos()) == of(lambda x: x.cos() + x.sin())
    assert of(lambda x: x.sin() - x.cos()) != of(lambda x: x.cos() - x.sin())
    assert of(shared) != of(lambda x: x.sin() * x.sin())
    assert of(shared) != of(shared, width=4)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: gs.snapshot(torch.ones(2)), ValueError, "no history"),
        (lambda: gs.snapshot("loss"), TypeError, "takes a tensor"),
        (lambda: gs.record("model"), TypeError, "must be an nn.Module"),
        (lambda: gs.record({"a": nn.ReLU(), "b": 3}), TypeError, r"model\['b'\] is a int"),
        (lambda: gs.record(every=0), ValueError, "at least 1"),
        (lambda: gs.record(limit=2.5), TypeError, "whole number"),
        (lambda: gs.record(forward=False, ops=True), ValueError, "needs forward=True"),
        (lambda: gs.record(ignore=["graph_cuts"]), ValueError, "such as graph_cut"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
