"""Reads the graph that Dynamo traced for a region into plain values.

The graphs that autograd and the compiler derive from it would not do: they lose their lines on
the way into torch's cache. Dynamo traces anew in every process, whatever is cached.
"""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import fx

from graphscope._capture.graph.node_facts import dtype_name, plain_shape
from graphscope._capture.torch_functions import tensors_in
from graphscope._data.facts import Way
from graphscope._data.structure import Shapes

_FRAME = re.compile(r'^  File "(.*)", line (\d+), in .*(?:\n    (.*))?', re.MULTILINE)
_ROOT = re.compile(r"([LG])\['(\w+)'\](.*)")
_WRITERS = {operator.setitem} | {
    getattr(operator, f"i{name}") for name in ("add", "sub", "mul", "truediv", "pow", "matmul")
}


class TracedModule(NamedTuple):
    """A module as the traced function reached it: from a variable, and then through `path`."""

    variable: tuple[str, str] | None
    """The scope, "L" or "G", and the name."""
    path: str
    id: int
    """That of the module that was traced. Others of its class may run the same graph."""
    type: str


@dataclass
class Operation:
    op: str
    name: tuple[str, ...]
    frames: tuple[tuple[str, int], ...]
    """Files and lines, innermost first."""
    source: str
    """The text of the innermost line."""
    modules: tuple[TracedModule, ...]
    """Outermost first."""
    inputs: list[int]
    """Rows of earlier operations; `~n` for the region's tensor input number `n`."""
    shapes: Shapes
    output_shape: tuple[int, ...] | None
    dtype: str | None
    arguments: str | None
    requires_grad: bool
    is_root: bool
    """It writes to a tensor or cannot be read, so a gradient may pass through it unseen."""


class TracedCut(NamedTuple):
    way: Way
    row: int
    inputs: frozenset[int]
    """The region's inputs that lead here, and to no output."""


@dataclass(eq=False)
class Traced:
    operations: list[Operation] = field(default_factory=list)
    input_count: int = 0
    outputs: list[int] = field(default_factory=list)
    idle_inputs: frozenset[int] = frozenset()
    """The inputs to which no output passes a gradient."""
    cuts: list[TracedCut] = field(default_factory=list)

    @cached_property
    def readers(self) -> tuple[tuple[int, int], ...]:
        """Pairs of the number of a tensor input, and the row of an operation that reads it."""
        rows = enumerate(self.operations)
        return tuple((~source, row) for row, each in rows for source in each.inputs if source < 0)

    @cached_property
    def variables(self) -> list[tuple[str, str]]:
        """The variables through which the traced function reaches modules."""
        found = (module.variable for operation in self.operations for module in operation.modules)
        return list(filter(None, dict.fromkeys(found)))


def read(graph: fx.GraphModule) -> Traced:
    """Read a region's operations, and find the inputs that it gives no gradient."""
    traced = Traced()
    inputs: list[list[int]] = []
    for node in graph.graph.find_nodes(op="placeholder"):
        is_tensor = isinstance(_value(node), torch.Tensor)
        inputs.append([~traced.input_count] * is_tensor)
        traced.input_count += is_tensor
    traced.outputs = [row for rows in _add(graph, inputs, traced, ()) for row in rows]
    _find_cuts(traced)
    return traced


def traced_name(node: fx.Node) -> tuple[str, ...]:
    """Return what Dynamo called an operation, which the nodes derived from it remember."""
    calls = node.meta.get("source_fn_stack") or node.meta.get("fwd_source_fn_stack") or ()
    return tuple(name for name, _ in calls)


def _add(
    graph: fx.GraphModule, given: Sequence[list[int]], traced: Traced, around: Sequence[fx.Node]
) -> list[list[int]]:
    """Add a graph's operations, and return the rows behind each of its outputs."""
    rows = dict(zip(graph.graph.find_nodes(op="placeholder"), given, strict=True))
    several: dict[fx.Node, list[list[int]]] = {}

    def behind(value: Any) -> list[int]:
        return [row for node in _nodes_in(value) for row in rows.get(node, ())]

    for node in graph.graph.nodes:
        if node.op == "output":
            return [behind(output) for output in _nodes_in(node.args)]
        if not node.op.startswith("call_"):
            continue
        source = node.args[0] if node.args else None
        inputs, results = behind((node.args, node.kwargs)), tensors_in(_value(node))
        if body := _body(graph, node):
            several[node] = _add(body, list(map(behind, node.args[1:])), traced, (*around, node))
            rows[node] = [row for output in several[node] for row in output]
        elif node.target is operator.getitem and source in several:
            rows[node] = several[source][node.args[1]]
        elif node.target is operator.getitem and isinstance(_value(source), tuple | list):
            rows[node] = inputs
        elif results or (inputs and (_writes(node) or _value(node) is None)):
            rows[node] = [len(traced.operations)]
            traced.operations.append(_operation(node, inputs, results, around))
    return []


def _body(graph: fx.GraphModule, node: fx.Node) -> fx.GraphModule | None:
    """Return the graph that a call such as `checkpoint` runs on its other arguments."""
    first = node.args[0] if node.args else None
    if not isinstance(first, fx.Node) or first.op != "get_attr":
        return None
    body = getattr(graph, str(first.target), None)
    if not isinstance(body, fx.GraphModule):
        return None
    return body if len(body.graph.find_nodes(op="placeholder")) == len(node.args) - 1 else None


def _operation(
    node: fx.Node, inputs: list[int], results: list[torch.Tensor], around: Sequence[fx.Node]
) -> Operation:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")[::-1]
    modules: dict[str, Any] = next(
        filter(None, (n.meta.get("nn_module_stack") for n in (node, *around[::-1]))), {}
    )
    tensors = tensors_in([_value(argument) for argument in _nodes_in((node.args, node.kwargs))])
    scalars = [repr(value) for value in node.args if _is_scalar(value)]
    scalars += [f"{name}={value!r}" for name, value in node.kwargs.items() if _is_scalar(value)]
    return Operation(
        op=_name(node),
        name=traced_name(node),
        frames=tuple((file, int(line)) for file, line, _ in frames),
        source=frames[0][2].strip() if frames else "",
        modules=tuple(_module(key, *entry) for key, entry in modules.items()),
        inputs=inputs,
        shapes=tuple(plain_shape(tensor.shape) for tensor in tensors),
        output_shape=plain_shape(results[0].shape) if results else None,
        dtype=dtype_name(results[0].dtype) if results else None,
        arguments=", ".join(scalars) or None,
        requires_grad=any(result.requires_grad for result in results),
        is_root=_writes(node) or not results,
    )


def _module(key: str, source: str, kind: object) -> TracedModule:
    root, number = _ROOT.fullmatch(source), key.partition("@")[0]
    parts = re.findall(r"[^.\[\]']+", root[3]) if root else []
    return TracedModule(
        variable=(root[1], root[2]) if root else None,
        path=".".join(part for part in parts if part != "_modules"),
        id=int(number) if number.isdigit() else 0,
        type=getattr(kind, "__name__", ""),
    )


def _find_cuts(traced: Traced) -> None:
    """Fill in the idle inputs, and the operations at which their history is dropped."""
    operations = traced.operations
    live, used = set(traced.outputs), set(traced.outputs)
    for row, operation in reversed(list(enumerate(operations))):
        if operation.is_root or (row in live and operation.requires_grad):
            live.update(operation.inputs)
        if row in used or operation.is_root:
            used.update(operation.inputs)
    traced.idle_inputs = frozenset(n for n in range(traced.input_count) if ~n not in live)
    # For each value, the idle inputs that its history reaches.
    history = {~n: frozenset([n]) for n in traced.idle_inputs}
    for row, operation in enumerate(operations):
        if behind := frozenset().union(*(history.get(source, ()) for source in operation.inputs)):
            if operation.requires_grad:
                history[row] = behind
            elif row in used:
                traced.cuts.append(TracedCut(_way(operation), row, behind))


def _way(operation: Operation) -> Way:
    """Say how an operation drops its inputs' history."""
    ways: dict[str, Way] = {"detach": "detach", "_get_data_attr": "data", "tensor": "copy"}
    if operation.op in ways:
        return ways[operation.op]
    if not (operation.dtype or "").startswith(("float", "bfloat", "complex")):
        return "integer"
    return "other" if operation.op.endswith("_like") or "new_" in operation.op else "no_grad"


def _name(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).removesuffix(".default")


def _writes(node: fx.Node) -> bool:
    name = _name(node).partition(".")[0]
    in_place = name.endswith("_") and node.target not in (operator.and_, operator.or_)
    return in_place or node.target in _WRITERS or bool(node.kwargs.keys() & {"out"})


def _value(node: Any) -> Any:
    """Return the stand-in for a node's result, which holds no memory."""
    return (
        node.meta.get("example_value", node.meta.get("val")) if isinstance(node, fx.Node) else None
    )


def _is_scalar(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_scalar, value))
    return type(value) in (bool, int, float, str, torch.dtype)


def _nodes_in(value: Any) -> list[fx.Node]:
    found: list[fx.Node] = []
    fx.node.map_arg(value, found.append)
    return found
