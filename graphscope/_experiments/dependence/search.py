"""Looks for an output that depends on an input that it should not.

Backward is asked first: it is exact, and one forward pass serves every question. Changing the input
then finds what has no gradient, such as tokens, or a statistic that was detached.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import torch
from torch import Tensor

from graphscope._data.rounding import LONG_SUM, epsilon_of, rounding_in
from graphscope._experiments.dependence.runs import (
    Runs,
    along,
    arithmetic_of,
    change,
    largest_by_index,
)

_MOST_CUTS = 128
_CUTS_AFTER_BACKWARD = 4

Reach = Callable[[Tensor], Tensor]
"""From a choice of indices on one side, to how strongly each index on the other is tied to them."""


def rounding(dtype: torch.dtype) -> float:
    """Return the share of the strongest tie that may be rounding, as in a convolution by FFT."""
    return rounding_in(epsilon_of(arithmetic_of(dtype)), LONG_SUM)


class LeakSearch:
    """Asks which groups of indices are tied to others, until it finds one pair that is."""

    def __init__(self, runs: Runs, causal: bool) -> None:
        self.notes: list[str] = []
        self._runs, self._causal = runs, causal
        self._indices = torch.arange(runs.length, device="cpu")
        self._saw_a_tie = False

    def leak(self) -> tuple[int, int] | None:
        """Return an index of the output, and one of the input that it must not depend on."""
        if leak := self._by_backward() or self._by_change():
            return leak
        if not self._saw_a_tie:
            raise ValueError(
                "the output does not depend on x at all, so the check would prove nothing. Is the "
                "last layer initialised to zero, or is the output NaN?"
            )
        if self._causal and self._runs.length - 1 > _MOST_CUTS:
            self.notes.append(
                f"Only {_MOST_CUTS} of the {self._runs.length - 1:,} splits into past and future "
                f"were tried. With at most {_MOST_CUTS + 1} positions, all are."
            )
        return None

    def _by_backward(self) -> tuple[int, int] | None:
        """Look for a leak in the gradients of groups of outputs."""
        runs = self._runs
        if not runs.x.is_floating_point():
            return None
        x, dice = runs.x.clone().requires_grad_(), torch.Generator().manual_seed(0)
        with ExitStack() as undo:
            output = runs.run(x.clone(), undo)
            # Random weights, because the plain sum of a softmax or a layer norm has no gradient.
            weights = torch.randn(output.shape, generator=dice, device="cpu").to(output.device)

            def reach(chosen: Tensor) -> Tensor:
                seed = (weights * along(chosen, output, runs.output_dim)).to(output)
                (gradient,) = torch.autograd.grad(output, x, seed, retain_graph=True)
                sizes = gradient.to(arithmetic_of(x.dtype)).abs()
                return largest_by_index(sizes.nan_to_num(0, 0, 0), runs.dim)

            try:
                return self._first_tie(reach, self._groups(_MOST_CUTS), rounding(output.dtype))
            except RuntimeError:  # The output has no history, or a reentrant checkpoint refuses.
                self._saw_a_tie = False
                return None

    def _by_change(self) -> tuple[int, int] | None:
        """Look for a leak by changing groups of inputs."""
        runs = self._runs
        before = runs.output(runs.x)
        if change(before, runs.output(runs.x)).any():
            problem = "f gave different results for one input and one random state"
            if not self._saw_a_tie:
                raise ValueError(f"{problem}, and has no gradient, so it cannot be checked")
            self.notes.append(f"{problem}, so only paths that have a gradient were checked.")
            return None

        def reach(chosen: Tensor) -> Tensor:
            after = runs.output(runs.changed(chosen))
            return largest_by_index(change(before, after), runs.output_dim)

        groups = self._groups(_CUTS_AFTER_BACKWARD if self._saw_a_tie else _MOST_CUTS)
        noise = rounding(before.dtype)
        floor = noise * float(change(torch.zeros_like(before), before).max())
        tie = self._first_tie(reach, (~group for group in groups), noise, floor)
        return tie and (tie[1], tie[0])

    def _groups(self, most_cuts: int) -> Iterator[Tensor]:
        """Yield groups of outputs that may depend on no input outside the group."""
        length = self._runs.length
        if self._causal:
            dice = torch.Generator().manual_seed(0)
            cuts = (torch.randperm(length - 1, generator=dice, device="cpu") + 1).tolist()
            for cut in sorted([*dict.fromkeys([1, length - 1, *cuts])][:most_cuts]):
                yield self._indices < cut
        else:  # Any two indices differ in some bit.
            for bit in range((length - 1).bit_length()):
                yield (self._indices >> bit) % 2 == 0
                yield (self._indices >> bit) % 2 == 1

    def _first_tie(
        self, reach: Reach, groups: Iterator[Tensor], noise: float, floor: float = 0
    ) -> tuple[int, int] | None:
        """Return a member of a group, and the index outside the group that it is tied to."""
        for group in groups:
            ties = reach(group)
            self._saw_a_tie |= bool(ties.any())
            outside = ties.masked_fill(group, 0)
            if outside.max() > max(noise * float(ties.max()), floor):
                other, members = int(outside.argmax()), self._indices[group]
                while len(members) > 1:
                    members = max(
                        members.chunk(2),
                        key=lambda half: float(reach(torch.isin(self._indices, half))[other]),
                    )
                return int(members[0]), other
        return None
