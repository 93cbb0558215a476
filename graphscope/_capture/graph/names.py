"""Paths for modules and names for parameters, found without keeping any of them alive."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import torch
from torch import nn

from graphscope._capture.graph import variables
from graphscope._capture.torch_private import (
    TensorRef,
    all_parameters,
    held_parameter,
    own_children,
    own_parameters,
    submodules,
)

Model = nn.Module | Mapping[str, nn.Module] | Sequence[nn.Module] | None


class ModuleName:
    """A module's path. A root's own part is settled late, once its rivals are known."""

    def __init__(self, module: nn.Module, parent: ModuleName | None, part: str | None) -> None:
        self.module = weakref.ref(module)
        self.type = type(module).__name__
        self.known_as = self.type
        """What the user's code calls a root, or else its class."""
        self.parent = parent
        self.part = part
        self.registered = True
        """False for a module that its parent calls but does not hold as a child."""
        self.called = False

    @property
    def path(self) -> str:
        own = self.known_as if self.part is None else self.part
        return _join(self.parent.path, own) if self.parent else own

    def lineage(self) -> list[ModuleName]:
        """List itself and its parents, the root last."""
        return [self, *self.parent.lineage()] if self.parent else [self]


class ParameterName(NamedTuple):
    """The module and the attribute that hold a parameter."""

    owner: ModuleName
    attribute: str
    tensor: TensorRef
    others: tuple[ParameterName, ...] = ()
    """Its further names, if it is tied."""

    @property
    def was_replaced(self) -> bool:
        module = self.owner.module()
        return module is not None and held_parameter(module, self.attribute) is not self.tensor()

    @property
    def path(self) -> str:
        return _join(self.owner.path, self.attribute)


class Names:
    """The names of one recording's modules and parameters, learned as they are met."""

    def __init__(self, model: Model) -> None:
        self._modules: dict[int, ModuleName] = {}
        self._parameters: dict[int, ParameterName] = {}
        self._unsettled: list[ModuleName] = []
        self._taken: Counter[str] = Counter()
        self.adopted = 0
        self.renamings = 0
        """How often a module that had a name got another."""
        self._refresh_at = 256
        self._needs_prefix = model is not None
        self.must_discover = model is None
        for part, root in roots_of(model):
            self._adopt(root, None, part)

    def __iter__(self) -> Iterator[ModuleName]:
        return iter(list(self._modules.values()))

    def module(self, module: nn.Module, caller: ModuleName | None) -> ModuleName | None:
        """Name a module that is being called, or return None for a mere part of its caller."""
        if name := self.by_id(id(module)):
            return name
        parent = caller.module() if caller else None
        if caller is None or parent is None:
            return self._adopt_root(module)
        for path, child in submodules(parent):
            if child is module:
                return self._adopt(module, caller, path)
        if not _has_parameters(module):
            return None
        part = variables.item_name(vars(parent), module)
        name = self._adopt(module, caller, part or self._spare_name(module, caller))
        name.registered = False
        return name

    def by_id(self, module_id: int) -> ModuleName | None:
        name = self._modules.get(module_id)
        return name if name and name.module() is not None else None

    def parameter(self, tensor: torch.Tensor) -> ParameterName | None:
        """Return the name under which a module held this tensor at some `refresh`."""
        name = self._parameters.get(id(tensor))
        return name if name and name.tensor() is tensor else None

    @property
    def parameters(self) -> dict[int, ParameterName]:
        """By the tensor's id. Each `refresh` makes a new dict."""
        return self._parameters

    def forget_tensors(self) -> None:
        self._parameters.clear()

    def saw_calls(self, root: ModuleName) -> bool:
        """Say whether any module of this model was seen to be called."""
        return root.called or any(name.called and name.lineage()[-1] is root for name in self)

    def refresh(self) -> None:
        """Look again at what the modules hold: parameters get added, replaced and resharded."""
        self._modules = {id(m): n for n in self._modules.values() if (m := n.module()) is not None}
        for name in self:
            if (module := name.module()) is not None:
                self._adopt_children(module, name, move=False)
        self._refresh_at = 2 * len(self._modules) + 256
        # Earlier entries stay: FSDP swaps two tensors in and out of one attribute.
        self._parameters = {k: n for k, n in self._parameters.items() if n.tensor() is not None}
        found: dict[int, ParameterName] = {}
        for name in self:
            module = name.module()
            for attribute, parameter in own_parameters(module) if module is not None else ():
                new = ParameterName(name, attribute, TensorRef(parameter))
                first = found.get(id(parameter))
                found[id(parameter)] = first._replace(others=(*first.others, new)) if first else new
        self._parameters |= found

    def settle(self) -> None:
        """Name new roots. A lone model goes without a prefix, and several by their variables."""
        if len(self._modules) > self._refresh_at:  # Some programs make modules in every step.
            self.refresh()
        roots = [name for name in self._unsettled if name.parent is None]
        for root in roots:
            lone = len(roots) == 1 and not self._needs_prefix
            root.part = "" if lone else self._unique(root.known_as)
        self.renamings += len(roots)
        self._needs_prefix |= bool(roots)
        self._unsettled.clear()

    def _adopt_root(self, module: nn.Module) -> ModuleName:
        if not _has_parameters(module):
            return self._adopt(module, None, None)
        self.refresh()  # It may have been added to a known model since we last looked.
        if id(module) not in self._modules:
            model = variables.enclosing_module(module)
            root = self._adopt(model, None, None)
            root.known_as = variables.variable_name(model) or root.type
            self._unsettled.append(root)
            # A GAN's first step calls only one of its models, which must not pass for the only one.
            self._needs_prefix = self._needs_prefix or variables.loop_trains_another(model)
        return self._modules[id(module)]

    def _adopt(self, module: nn.Module, parent: ModuleName | None, part: str | None) -> ModuleName:
        """Name a module and all that it holds, unless it has a name."""
        if (name := self.by_id(id(module))) is None:
            name = self._modules[id(module)] = ModuleName(module, parent, part)
            self.adopted += 1
            self._adopt_children(module, name, move=True)
        return name

    def _adopt_children(self, module: nn.Module, name: ModuleName, *, move: bool) -> None:
        for part, child in own_children(module):
            known = self._adopt(child, name, part)
            if move and known.parent is None and known.part is None and known is not name:
                known.parent, known.part = name, part
                self.renamings += 1

    def _spare_name(self, module: nn.Module, parent: ModuleName) -> str:
        """Name a module that its caller does not hold. One built in each call keeps its name."""
        kind = variables.variable_name(module) or type(module).__name__
        taken = {name.part for name in self if name.parent is parent and name.module() is not None}
        names = (kind if number == 1 else f"{kind}#{number}" for number in count(1))
        return next(name for name in names if name not in taken)

    def _unique(self, part: str) -> str:
        self._taken[part] += 1
        return part if self._taken[part] == 1 else f"{part}#{self._taken[part]}"


def roots_of(model: object) -> list[tuple[str, nn.Module]]:
    """List the modules of a `model` argument, each with the prefix of its paths."""
    if model is None:
        return []
    if isinstance(model, nn.Module):
        return [("", model)]
    expected = "model must be an nn.Module, or a dict or list of them"
    if not isinstance(model, Mapping | list | tuple):
        raise TypeError(f"{expected}, not {type(model).__name__}; it can also be left out")
    items = list(model.items() if isinstance(model, Mapping) else enumerate(model))
    for key, module in items:
        if not isinstance(module, nn.Module):
            raise TypeError(f"{expected}, but model[{key!r}] is a {type(module).__name__}")
    return [(str(key), module) for key, module in items]


def _has_parameters(module: nn.Module) -> bool:
    return next(all_parameters(module), None) is not None


def _join(prefix: str, part: str) -> str:
    return f"{prefix}.{part}" if prefix and part else prefix or part
