"""Repeats one real call of a model, with part of one input changed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from graphscope._capture import tensors_in, torch_private
from graphscope._compare.random_state import RandomState
from graphscope._data.experiments import Leak
from graphscope._data.location import Location
from graphscope._experiments.dependence.entry import entry_of
from graphscope._experiments.dependence.runs import ModuleTest, Runs, along, change
from graphscope._experiments.dependence.search import rounding
from graphscope._experiments.experiment import CopiedArguments
from graphscope._experiments.isolation import Untestable

Pick = Callable[[list[Tensor]], Tensor | None]
"""Chooses among a model's outputs, and may reshape its choice."""


class NoSuchOutput(Exception):
    """The model returns nothing that an experiment could look at."""


class Replay:
    """A call that is about to run, with all that it takes to repeat it."""

    def __init__(
        self,
        module: nn.Module,
        arguments: CopiedArguments,
        here: Callable[[], Location | None],
        samples: int | None,
        check_time: Callable[[], None],
    ) -> None:
        self.module, self.arguments = torch_private.inner_model(module), arguments
        self.location = here()
        self.is_compiled = any(
            torch_private.is_compiled(m) for _, m in torch_private.submodules(module)
        )
        self.samples = samples
        """How many samples the latest batch had, if a loader drew them in a shuffled order."""
        self.time_dim: int | None = None
        """The axis of its input along which the targets are shifted, once that is known."""
        self._here, self._check_time, self._random = here, check_time, RandomState()
        self._device = next(torch_private.all_parameters(module)).device.type
        self._autocast = None
        if torch.amp.is_autocast_available(self._device) and torch.is_autocast_enabled(
            self._device
        ):
            self._autocast = torch.get_autocast_dtype(self._device)
        self._needs_autocast = False

    def call(self, tensors: list[Tensor]) -> list[Tensor]:
        """Call the model from the random state of the real call, and return its float outputs.

        Rounding under autocast would hide a faint leak, so that is on only if the model needs it.
        """
        self._check_time()
        self._random.restore()
        try:
            with torch.autocast(self._device, self._autocast, enabled=self._needs_autocast):
                result = self.arguments.call(self.module, tensors)
        except RuntimeError:
            if self._needs_autocast or self._autocast is None:
                raise
            self._needs_autocast = True
            return self.call(tensors)
        return [output for output in tensors_in(result) if output.is_floating_point()]

    def noise(self) -> float:
        """Return the share of a value that rounding may change, in the coarsest type in use."""
        types = [weight.dtype for weight in torch_private.all_parameters(self.module)]
        if self._needs_autocast and self._autocast:
            types.append(self._autocast)
        return max(map(rounding, (torch.float32, *types)))

    def as_called(self, location: Location) -> Location | None:
        """Return a line of a repeated call with the callers that it had in the real one."""
        here = self._here()
        own = location.stack[: len(location.stack) - len(here.stack if here else ())]
        outer = self.location.stack if self.location else ()
        stack = [replace(line, callers=()) for line in (*own, *outer)]
        return replace(stack[0], callers=tuple(stack[1:])) if stack else None


class Variation(Runs):
    """Varies one tensor argument of a replay along one axis, and watches one output."""

    def __init__(
        self,
        replay: Replay,
        slot: int,
        dim: int,
        pick: Pick,
        in_eval: ModuleTest = torch_private.is_batch_norm,
    ) -> None:
        def f(x: Tensor) -> Tensor:
            tensors = [*replay.arguments.tensors]
            tensors[slot] = x.requires_grad_(replay.arguments.require_grad[slot])
            if (output := pick(replay.call(tensors))) is None:
                raise NoSuchOutput
            return output

        super().__init__(f, replay.arguments.tensors[slot], dim, in_eval=in_eval)
        self.indices = torch.arange(self.length, device="cpu")
        self._replay, self._plain = replay, self.output(self.x)
        self._slot, self._pick = slot, pick

    def in_eval_mode(self) -> "Variation":
        """Return the same variation with every module in eval mode."""
        return Variation(self._replay, self._slot, self.dim, self._pick, lambda _: True)

    def changed(self, indices: Tensor, attempt: int = 0) -> Tensor:
        """Take the values from another index, since made-up ones might be out of range."""
        other = self.x.roll(1 + attempt, self.dim)
        return torch.where(along(indices, self.x, self.dim), other, self.x)

    def moved(self, indices: Tensor) -> Tensor:
        """Return how far each output moves as these indices change, or 0 if by rounding."""
        moved = change(self._plain, self.output(self.changed(indices)))
        largest = change(torch.zeros_like(self._plain), self._plain).max()
        return moved * (moved > self._replay.noise() * largest)

    def leak(self, source: int, output: int, *, causal: bool) -> Leak:
        """Describe how a change at `source` reaches `output`, if it was really that change."""
        if self.moved(self.indices < 0).any():
            raise Untestable("it gives different results for one input and one random state")
        leak = partial(Leak, self.dim, self.length, source, output)
        if (entry := entry_of(self, (output, source), causal)) is None:
            return leak()
        first, lines = entry.first, map(self._replay.as_called, entry.locations)
        known = tuple(dict.fromkeys(filter(None, lines)))
        return leak(known, first.name, first.sources[0].shape, first.shape, entry.is_direct)
