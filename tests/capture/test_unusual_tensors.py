import warnings

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import graphscope as gs
from tests.support.programs import ALL_OPTIONS, EVERYTHING, alarms, assert_unchanged

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Tagged(torch.Tensor):
    calls = 0

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        cls.calls += 1
        return super().__torch_function__(function, types, args, kwargs)


def sparse(layout):
    weight = torch.randn(4, 4, requires_grad=True)
    matrix = torch.eye(4).to_sparse(layout=layout).requires_grad_()
    torch.sparse.mm(matrix, weight).sum().backward()
    return weight.grad, matrix.grad.to_dense()


def sparse_gradient():
    table = nn.Embedding(10, 3, sparse=True)
    table(torch.tensor([1, 1, 4])).square().sum().backward()
    return table.weight.grad.to_dense()


def nested(layout):
    layer = nn.Linear(3, 2)
    rows = torch.nested.nested_tensor([torch.randn(2, 3), torch.randn(4, 3)], layout=layout)
    sum(row.sum() for row in layer(rows).relu().unbind()).backward()
    return layer.weight.grad


def complex_numbers():
    z = torch.randn(4, dtype=torch.complex64, requires_grad=True)
    torch.fft.fft(z.conj() * z.exp()).abs().sum().backward()
    return z.grad


def meta():
    with torch.device("meta"):
        layer = nn.Linear(3, 2)
        layer(torch.ones(5, 3)).tanh().sum().backward()
    return layer.weight.grad.shape


def subclass():
    Tagged.calls = 0
    x = torch.randn(3, requires_grad=True)
    x.as_subclass(Tagged).sin().mul_(2)[1:].sum().backward()
    return x.grad, Tagged.calls


def wrapper_subclass():
    x = TwoTensor(torch.randn(3), torch.randn(3)).requires_grad_()
    x.sin().exp().sum().backward()
    return x.grad.a, x.grad.b


def lazy():
    model = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()).double()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(3, 4).double()).exp().sum().backward()
    optimizer.step()
    return model[0].weight


def jagged_leaf():
    rows = [torch.randn(2, 3), torch.randn(4, 3)]
    x = torch.nested.nested_tensor(rows, layout=torch.jagged, requires_grad=True)
    ((x * x).values().sum() + x.values().sum()).backward()
    return x.grad.values()


def weight_that_the_optimizer_resizes():
    weight = nn.Parameter(torch.randn(3))
    weight.square().sum().backward()

    def grow():
        weight.data, weight.grad = torch.ones(4), None

    torch.optim.SGD([weight], 0.1).step(grow)
    return weight


def freed_weight():
    weight, offloaded = nn.Parameter(torch.randn(3)), nn.Parameter(torch.ones(9999), False)
    offloaded.untyped_storage().resize_(0)
    weight.square().sum().backward()
    torch.optim.SGD([weight, offloaded], 0.1).step()
    return weight


def empty():
    x = torch.randn(0, 3, requires_grad=True)
    x.sin().sum().backward()
    return x.grad


PROGRAMS = {
    "coo": lambda: sparse(torch.sparse_coo),
    "csr": lambda: sparse(torch.sparse_csr),
    "sparse gradient": sparse_gradient,
    "strided nested": lambda: nested(torch.strided),
    "jagged": lambda: nested(torch.jagged),
    "complex": complex_numbers,
    "meta": meta,
    "subclass": subclass,
    "wrapper subclass": wrapper_subclass,
    "lazy": lazy,
    "jagged leaf": jagged_leaf,
    "resized weight": weight_that_the_optimizer_resizes,
    "freed weight": freed_weight,
    "empty": empty,
}


@pytest.mark.filterwarnings("error:NotImplemented")
@pytest.mark.parametrize("options", ALL_OPTIONS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_they_are_recorded_and_unchanged(name, options, tmp_path):
    rec = assert_unchanged(PROGRAMS[name], **options)
    assert all(node.seconds is not None for node in rec.steps[0].nodes)
    assert not alarms(rec)
    assert rec.save(tmp_path / "run.gscope").exists()


def test_the_terms_of_a_loss_are_measured_through_a_wrapper_subclass():
    x = TwoTensor(torch.randn(3), torch.randn(3)).requires_grad_()
    with gs.record(gradients=True) as rec:
        ((x * x).sum() + x.sin().sum()).backward()
    values = torch.cat([x.a, x.b])
    expected = [(2 * values).norm().item(), values.cos().norm().item()]
    assert [term.gradient_norm for term in rec.steps[0].loss_terms] == pytest.approx(expected)


def test_fake_tensors_give_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with gs.record(**EVERYTHING) as rec, FakeTensorMode():
            nn.Linear(3, 2)(torch.ones(3)).sum().backward()
    assert (rec.incomplete, rec.lost, caught) == (None, (), [])


def test_a_dispatch_mode_sees_only_the_programs_operations():
    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    def program():
        table = nn.Embedding(4, 3, sparse=True)
        with Listing():
            rows = table(torch.tensor([1, 1]))
            ((rows * rows).sum() + rows.sum() * 0.5).backward()
            torch.optim.SGD(table.parameters(), 0.1).step()

    seen = []
    program()
    expected, seen = seen, []
    with gs.record(**EVERYTHING):
        program()
    assert seen == expected
