"""What all experiments share: when they run, how long they may take, and their arguments."""

import time
from collections.abc import Callable, Iterable
from enum import Enum
from numbers import Number
from types import EllipsisType, NoneType
from typing import Any

import torch
from torch import Tensor

from graphscope._capture import Context, Pass, Probe, is_capturing, torch_private, unobserved
from graphscope._data.experiments import Question, Untested
from graphscope._data.facts import Fact
from graphscope._data.location import Location
from graphscope._experiments.isolation import Untestable, isolated

# Each probe gets a sixth of a trial's usual minute. A call that has begun is not interrupted.
SECONDS = 10.0
# The copies stay alive through a backward pass, when memory is at its scarcest.
MOST_ARGUMENT_BYTES = 256 * 2**20

_CONSTANTS = (NoneType, EllipsisType, Number, str, bytes, Enum, slice, torch.dtype, torch.device)


class Experiment(Probe):
    """A probe that collects real calls during a step, and tries them again in `run`.

    That comes right after a backward pass, when the step's activations have been freed and its
    weights are still those that the calls used.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._facts: dict[object, Fact] = {}
        self._has_trained = False
        self._seconds_left = SECONDS
        self._deadline = 0.0

    def run(self) -> None:
        """Call `attempt` for each call that was collected."""
        raise NotImplementedError

    def attempt(
        self,
        question: Question,
        subject: str,
        locations: Iterable[Location | None],
        trial: Callable[[], Fact | None],
        variant: int = 0,
    ) -> Fact | None:
        """Run `trial` in isolation, and log its fact or why it has none.

        The outcome replaces that of an earlier attempt whose other arguments were the same.
        """
        known = tuple(filter(None, locations))
        self._deadline = time.monotonic() + self._seconds_left
        fact, reason = None, None
        self.context.send(Probe.experiment_began)
        try:
            self.check_time()
            with isolated():
                fact = trial()
        except Untestable as error:
            reason = str(error)
        except Exception as error:  # Its text could quote the user's data, so only its type stays.
            reason = f"it raised {type(error).__name__} when it was called again"
        finally:
            self.context.send(Probe.experiment_ended)
        self._seconds_left = self._deadline - time.monotonic()
        key = question, subject, known, variant
        if fact is not None:
            self._facts[key] = fact
        elif reason is not None:
            self._facts.setdefault(key, Untested(question, subject, known, reason))
        return fact

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise Untestable(f"the {SECONDS:.0f} s for experiments were spent")

    def after_pass(self, run: Pass) -> None:
        self._has_trained = run.trains and not (run.outer or run.error or run.is_captured)

    def step_ended(self, index: int) -> None:
        if self._has_trained:
            self._has_trained = False
            self.run()

    def facts(self) -> Iterable[Fact]:
        return self._facts.values()


class CopiedArguments:
    """Copies of the arguments of a call, from which it can be repeated any number of times."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self.require_grad: list[bool] = []
        self.problem: str | None = None
        """Why the call cannot be repeated."""
        with unobserved(), torch_private.without_dispatch():
            leaves, self._layout = torch_private.flatten((args, kwargs))
            self.problem = _problem_with(leaves)
            tensors = [] if self.problem else [x for x in leaves if isinstance(x, Tensor)]
            self.tensors = [tensor.detach().clone() for tensor in tensors]
            self.require_grad = [tensor.requires_grad for tensor in tensors]
        self._leaves = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        if self.problem:
            self._leaves.clear()

    def check(self) -> None:
        """Raise if the call cannot be repeated."""
        if self.problem:
            raise Untestable(self.problem)

    def call(self, function: Callable[..., Any], tensors: Iterable[Tensor]) -> Any:
        """Call `function` with copies of these tensors in place of the original ones."""
        self.check()
        copies = (tensor.clone() for tensor in tensors)
        leaves = [next(copies) if leaf is Tensor else leaf for leaf in self._leaves]
        args, kwargs = torch_private.unflatten(leaves, self._layout)
        return function(*args, **kwargs)


def _problem_with(leaves: list[Any]) -> str | None:
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    for leaf in leaves:
        if not (isinstance(leaf, (Tensor, *_CONSTANTS)) or torch_private.is_dispatch_state(leaf)):
            return f"it takes a {type(leaf).__name__}, which a second call might change"
    if not all(torch_private.is_plain(tensor) and not tensor.is_meta for tensor in tensors):
        return "it takes a sparse, sharded or otherwise special tensor"
    if sum(tensor.nbytes for tensor in tensors) > MOST_ARGUMENT_BYTES:
        return "its arguments are too large to copy"
    return "it runs in a CUDA graph" if is_capturing() else None
