"""Follows each `DistributedDataParallel`: what it wrapped, and whether it is still in the way."""

from collections.abc import Iterator
from weakref import ref

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from graphscope._capture import distributed
from graphscope._capture.events import Context, ModuleCall, Probe
from graphscope._capture.step_draft import StepDraft
from graphscope._data.collectives import Wrapper
from graphscope._data.facts import Fact
from graphscope._data.location import Location
from graphscope._data.options import Options


class _Watched:
    """A wrapper as it was when it was built, or first seen if it is older than the recording."""

    def __init__(self, wrapper: DistributedDataParallel, location: Location | None) -> None:
        self.wrapper, self.location = ref(wrapper), location
        self.group = distributed.described(wrapper.process_group)
        self.modules = set(map(id, wrapper.module.modules()))
        self.kinds = {id(p): (p.dtype, p.device) for p in _trainable(wrapper)}
        self.bypassed_at: Location | None = None
        self.paused_at: Location | None = None
        self.has_synced = False
        self.fact: Wrapper | None = None


class Wrappers(Probe):
    """Keeps a `Wrapper` for each `DistributedDataParallel`, as it was at the latest step."""

    gives = "the state of DistributedDataParallel"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._watched: list[_Watched] = []

    def wrapper_built(self, wrapper: DistributedDataParallel) -> None:
        self._watched = [each for each in self._watched if each.wrapper() or each.fact]
        self._watched.append(_Watched(wrapper, self.context.lines.here()))

    def before_module(self, call: ModuleCall) -> None:
        if call.caller is not None or call.in_backward or not torch.is_grad_enabled():
            return
        module, lines = call.module, self.context.lines
        is_wrapper = isinstance(module, DistributedDataParallel)
        if is_wrapper and all(each.wrapper() is not module for each in self._watched):
            self._watched.append(_Watched(module, None))  # type: ignore[arg-type]
        for watched in self._watched:
            if (wrapper := watched.wrapper()) is module:
                watched.has_synced |= wrapper.require_backward_grad_sync
                watched.paused_at = None if watched.has_synced else lines.here()
            elif id(module) in watched.modules and not lines.is_inside(distributed.WRAPPER_FORWARD):
                watched.bypassed_at = lines.here()

    @staticmethod
    def is_wanted(options: Options) -> bool:
        """Only values can show that replicas drift, so only then is their cause looked for."""
        return options.values

    def step_closed(self, draft: StepDraft, is_last: bool) -> None:
        for watched in self._watched:
            if wrapper := watched.wrapper():
                watched.fact = self._state_of(watched, wrapper)

    def facts(self) -> Iterator[Fact]:
        return (watched.fact for watched in self._watched if watched.fact)

    def _state_of(self, watched: _Watched, wrapper: DistributedDataParallel) -> Wrapper:
        names, kinds = self.context.names, watched.kinds
        held = {name.path: p for p in _trainable(wrapper) if (name := names.parameter(p))}
        added = tuple(name for name, p in held.items() if id(p) not in kinds)
        cast = tuple(
            name
            for name, p in held.items()
            if name not in added and kinds[id(p)] != (p.dtype, p.device)
        )
        return Wrapper(
            watched.group,
            watched.location,
            tuple(held),
            added,
            cast,
            watched.bypassed_at,
            watched.paused_at,
        )


def _trainable(wrapper: DistributedDataParallel) -> Iterator[Tensor]:
    for name, parameter in wrapper.module.named_parameters():
        if parameter.requires_grad and name not in wrapper.parameters_to_ignore:
            yield parameter
