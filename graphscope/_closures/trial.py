"""One variant at one size, and the separate runs that check, count, trace and time it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from operator import add
from time import perf_counter
from typing import Any, NamedTuple

from graphscope._capture import root_nodes, unobserved, wait_for_devices, walk
from graphscope._capture.torch_private import next_sequence_nr
from graphscope._closures.arguments import Arguments
from graphscope._closures.control_flow import traced
from graphscope._closures.cotangents import RandomCotangent
from graphscope._closures.evaluation import Evaluation, Function
from graphscope._compare.random_state import RandomState
from graphscope._data.control_flow import ControlFlow
from graphscope._data.recording import why_incomplete
from graphscope._data.step import Allocations, Step
from graphscope._record import record


class Outcome(NamedTuple):
    value: Any
    gradients: tuple[Any, ...]
    nodes_created: int
    nodes_kept: int


class Times(NamedTuple):
    forward: float
    pullback: float
    total: float


@dataclass(eq=False)
class Trial:
    """One variant at one size.

    Each run but the timed ones starts from the current random state, and puts it back.
    """

    name: str
    function: Function
    size: float
    args: tuple[Any, ...]
    cotangent: RandomCotangent = field(default_factory=RandomCotangent)

    @cached_property
    def outcome(self) -> Outcome:
        with self._named_errors(), RandomState():
            arguments = Arguments(self.args)
            first = next_sequence_nr()
            evaluation = Evaluation(self.function, arguments)
            created = next_sequence_nr() - first
            with unobserved():
                numbers = walk(root_nodes(evaluation.tensors)).numbers
            gradients = evaluation.pull(self.cotangent.seeds(evaluation.output))
        older = int((numbers < first).sum())  # Leaves, and the history of captured tensors.
        return Outcome(evaluation.value(), gradients, created + older, len(numbers))

    @cached_property
    def step(self) -> Step:
        """A recorded run, with operations and allocations. `outcome` has drawn the cotangent."""
        arguments = Arguments(self.args)
        with self._named_errors(), RandomState(), record(ops=True) as recording, recording.step():
            evaluation = Evaluation(self.function, arguments)
            evaluation.gradients(self.cotangent.seeds(evaluation.output), evaluation.sources)
        if reason := why_incomplete(recording):
            raise RuntimeError(f"{self.name} could not be recorded: {reason}")
        return recording.steps[-1]

    @cached_property
    def flow(self) -> ControlFlow:
        with self._named_errors(), RandomState():
            return traced(self.function, self.args)[0]

    def time(self) -> Times:
        """Time the function and its backward pass once, without the copying of arguments."""
        seconds: list[float] = []

        def timed(function: Function, args: tuple[Any, ...]) -> Any:
            wait_for_devices()
            began = perf_counter()
            result = function(*args)
            wait_for_devices()
            seconds.append(perf_counter() - began)
            return result

        with self._named_errors():
            evaluation = Evaluation(self.function, Arguments(self.args), run=timed)
            seeds = self.cotangent.seeds(evaluation.output)
            timed(evaluation.gradients, (seeds, evaluation.sources))
        return Times(seconds[0], seconds[1], sum(seconds))

    @property
    def allocations(self) -> Allocations | None:
        """The allocations of forward and pullback together. None under another profiler."""
        forward, backward = self.step.forward_allocations, self.step.backward_allocations
        return forward and backward and Allocations(*map(add, forward, backward))

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise RuntimeError(
                f"the variant {self.name!r} raised at size {self.size}: "
                f"{type(error).__name__}: {error}"
            ) from error
