import runpy
import weakref

import pytest
import torch
from torch import nn

import graphscope as gs
from tests.support.programs import mlp, nodes_of


def parameters(recording):
    return {node.parameter for node in recording.steps[-1].nodes} - {None}


@pytest.mark.parametrize("forward", [True, False])
def test_without_a_model_names_come_from_the_outermost_module(forward):
    model, criterion = mlp(), nn.MSELoss()
    with gs.record(forward=forward) as rec:
        criterion(model(torch.randn(3, 4)), torch.zeros(3, 2)).backward()
    assert parameters(rec) == set(dict(model.named_parameters()))


def test_a_layer_that_is_called_through_its_model_has_its_path_there():
    model = nn.ModuleDict({"enc": nn.Linear(2, 2), "head": nn.Linear(2, 1)})
    with gs.record() as recording:
        model.head(model.enc(torch.ones(2))).backward()
    assert {"enc.weight", "head.bias"} <= {node.parameter for node in recording.steps[0].nodes}


def test_rival_models_go_by_variable_dict_key_or_list_index():
    first, second = nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)
    expected = [
        (None, {"first.weight", "second.weight"}),
        ({"g": first, "d": second}, {"g.weight", "d.weight"}),
        ([first, second], {"0.weight", "1.weight"}),
    ]
    for model, names in expected:
        with gs.record(model) as rec:
            second(first(torch.ones(2))).sum().backward()
        assert parameters(rec) == names


def test_a_model_that_is_used_through_a_method_is_still_the_root():
    class Task(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.head = nn.Linear(2, 2), nn.Linear(2, 1)

        def loss(self, x):
            hidden = x * 2
            gone = weakref.ref(hidden)
            hidden = self.head(self.encoder(hidden.sum(0)))
            assert gone() is None
            return hidden.sum()

    task = Task()
    with gs.record() as rec:
        task.loss(torch.ones(3, 2)).backward()
    assert parameters(rec) == set(dict(task.named_parameters()))


def test_a_model_that_is_freed_before_backward_keeps_its_names():
    with gs.record() as rec:
        nn.Linear(2, 2)(torch.ones(2)).sum().backward()
    assert parameters(rec) == {"weight", "bias"}


def test_a_child_called_before_its_parent_gets_its_full_path():
    model = mlp()
    with gs.record() as rec:
        x = torch.randn(3, 4)
        (model[0](x).sum() + model(x).sum()).backward()
    assert [node.module for node in nodes_of(rec.steps[0], "Addmm")] == ["0", "0", "3"]


def test_layers_in_a_plain_list_and_throwaway_modules_are_placed():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Linear(2, 2, bias=False)]

        def forward(self, x):
            return nn.ReLU()(self.layers[0](x))

    model = nn.Sequential(Net())
    with gs.record(model) as rec:
        model(torch.ones(2)).sum().backward()
    assert parameters(rec) == {"0.layers[0].weight"}
    assert nodes_of(rec.steps[0], "Relu")[0].module == "0"
    assert rec.steps[0].modules["0"].calls == 1


def test_a_layer_replaced_while_recording_keeps_the_name():
    model = mlp()
    with gs.record(model) as rec:
        for _ in range(2):
            model(torch.randn(3, 4)).sum().backward()
            model[3] = nn.Linear(8, 2)
    assert parameters(rec) == set(dict(model.named_parameters()))


def test_a_module_called_twice_with_shared_weights_has_one_leaf():
    layer = nn.Linear(2, 2, bias=False)
    model = nn.Sequential(layer, nn.Tanh(), layer)
    with gs.record(model) as rec:
        model(torch.ones(1, 2)).sum().backward()
    step = rec.steps[0]
    assert [node.parameter for node in nodes_of(step, "AccumulateGrad")] == ["0.weight"]
    assert [node.module for node in nodes_of(step, "Mm")] == ["0", "0"]
    assert step.modules["0"].calls == 2


def test_a_model_may_have_an_attribute_called_modules():
    class Listed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(2, 2)
            self.modules = [self.first]

        def forward(self, x):
            return self.modules[0](x)

    with gs.record() as rec:
        Listed()(torch.ones(2)).sum().backward()
    assert rec.incomplete is None
    assert nodes_of(rec.steps[0], "Addmm")[0].module == "first"


def test_models_go_by_the_outermost_variable_attribute_or_item_that_holds_them():
    def apply(layer, x):
        return layer(x)

    class Agent:
        def __init__(self):
            self.actor = nn.Linear(2, 2, bias=False)

        def act(self, x):
            return apply(self.actor, x)

    teacher, heads = nn.Linear(2, 2, bias=False), [nn.Linear(2, 2, bias=False)]
    with gs.record() as rec:
        hidden = heads[0](Agent().act(apply(teacher, torch.ones(2))))
        nn.Linear(2, 2, bias=False)(hidden).sum().backward()
    assert parameters(rec) == {
        f"{name}.weight" for name in ("teacher", "actor", "heads[0]", "Linear")
    }


def test_a_library_that_holds_the_programs_variables_does_not_name_its_models(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import torch\n"
        "first, second = (torch.nn.Linear(2, 2, bias=False) for _ in range(2))\n"
        "second(first(torch.ones(2))).sum().backward()\n"
    )
    with gs.record() as rec:
        runpy.run_path(str(script))
    assert parameters(rec) == {"first.weight", "second.weight"}


def test_a_model_has_its_name_before_the_loop_calls_its_rival():
    judge, forger = nn.Linear(2, 1, bias=False), nn.Linear(2, 2, bias=False)
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in (judge, forger)]
    with gs.record() as both:
        for _ in range(2):
            judge(torch.ones(2)).backward()
            judge(forger(torch.ones(2))).backward()
            optimizers[1].step()
    assert {node.parameter for node in both.steps[0].nodes} == {None, "judge.weight"}
    with gs.record() as alone:
        for _ in range(2):
            judge(torch.ones(2)).backward()
            optimizers[0].step()
    assert parameters(alone) == {"weight"}


def test_looking_for_a_name_keeps_no_tensor_alive():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    with gs.record():
        spare = [torch.ones(2)]
        gone = weakref.ref(spare[0])
        output = second(first(torch.ones(2)))
        del spare
        assert gone() is None
        output.sum().backward()


def test_a_model_under_a_key_that_is_no_word_is_named_by_its_position():
    nets = {torch.randn(3): nn.Linear(2, 1), "critic": nn.Linear(2, 1)}
    with gs.record() as rec:
        sum(nets[key](torch.ones(2)) for key in nets).backward()
    assert {name.partition(".")[0] for name in rec.steps[0].parameters} == {
        "nets[0]",
        "nets[critic]",
    }


def test_looking_for_names_leaves_the_result_of_locals_as_it_is():
    def train(rate):
        settings = locals()
        model = nn.Linear(2, 1)
        model(torch.ones(2)).backward()
        return settings

    with gs.record():
        assert train(0.1) == {"rate": 0.1}
