"""The table of operations, held to what torch says of its own."""

from collections import defaultdict

import pytest
import torch

from graphscope._capture.torch_functions import functions_having
from graphscope._data import ops

NODES = {ops.bare_name(name) for name in dir(torch._C._functions)}
# Torch has nodes for comparisons in place, and for the derivatives of its own backward kernels.
NEVER_IN_A_LOSS = {"Eq", "Ne", "Ge", "Gt", "Le", "Lt"} | {n for n in NODES if "Backward" in n}


@pytest.fixture(scope="module")
def tagged():
    """The names of nodes by torch's tag, with "view" for what its schemas call one."""
    nodes, found = {name.lower(): name for name in NODES - NEVER_IN_A_LOSS}, defaultdict(set)
    for schema in torch._C._jit_get_all_schemas():
        space, _, name = schema.name.partition("::")
        node = nodes.get(name.replace("_", ""))
        if space == "aten" and node and not name.endswith("_"):
            overload = getattr(getattr(torch.ops.aten, name), schema.overload_name or "default")
            for tag in [tag.name for tag in overload.tags] + ["view"] * overload.is_view:
                found[tag].add(node)
    return found


def test_what_torch_tags_as_pointwise_or_as_a_reduction_is_listed_so(tagged):
    assert {"Log2", "Sigmoid"} <= tagged["pointwise"]
    # torch.max is both, by its arguments.
    assert tagged["pointwise"] - ops.having("elementwise") <= {"Clone", "Max", "Min"}
    assert tagged["reduction"] <= ops.having("reduction")


def test_no_view_is_listed_as_computing_anything(tagged):
    assert (
        {"View", "Select"} <= tagged["view"] & ops.TABLE.keys() <= ops.having("rearranges", "picks")
    )


def test_each_name_is_one_of_torchs():
    calls = [*dir(torch.Tensor), *dir(torch), *dir(torch.nn.functional), *dir(torch.nn.init)]
    known = {name.replace("_", "").lower() for name in [*NODES, *calls]}
    assert [name for name in ops.TABLE if name.lower() not in known] == []


def test_an_operation_cannot_be_listed_twice_and_a_property_cannot_be_misspelt():
    with pytest.raises(ValueError, match="Add is in the table of operations twice"):
        ops.tabulate({"adds": "Add Sub", "scales": "Mul Add"})
    with pytest.raises(ValueError, match="no operation has the property 'pointwise'"):
        ops.having("pointwise")


def test_a_property_covers_every_spelling_of_a_call():
    adding = functions_having("adds")
    assert {torch.add, torch.Tensor.sub_, torch.Tensor.__rsub__, torch.Tensor.__iadd__} <= adding
    assert torch.addmm not in adding
    assert torch.Tensor.__float__ not in functions_having("rearranges")
