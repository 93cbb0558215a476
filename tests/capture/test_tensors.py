"""The table of identities forgets with the tensor, and tells equal tensors apart."""

import weakref

import torch

from graphscope._capture.tensors import ByStorage, ByTensor, Tensors


def test_an_entry_goes_with_its_tensor():
    column, first, second = ByTensor(), torch.ones(2), torch.ones(2)
    column[first], column[second] = "first", "second"
    assert column.setdefault(first, "other") == "first"
    del first
    assert [(id(tensor), value) for tensor, value in column.items()] == [(id(second), "second")]
    assert len(column) == 1
    assert torch.ones(2) not in column


def test_a_storage_is_known_through_any_alias_until_the_last_one_dies():
    column, base = ByStorage(), torch.ones(4)
    column[base[:2]] = "written"
    alias = base.data
    del base
    assert column.get(alias) == "written"
    del alias
    assert not column


def test_a_tensor_without_a_storage_stands_for_itself():
    column, sparse = ByStorage(), torch.eye(2).to_sparse()
    column[sparse] = 1
    assert column.get(sparse) == 1
    assert torch.eye(2).to_sparse() not in column


def test_clearing_the_table_leaves_no_reference():
    table, tensor = Tensors(), torch.ones(2)
    table.column(ByTensor())[tensor] = 1
    table.clear()
    assert not weakref.getweakrefs(tensor)
