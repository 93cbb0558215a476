"""The distinct cuts of a run, each with a bit, and where their values ended up."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphscope._capture.provenance.records import ANONYMOUS, Provenance, bits
from graphscope._data.facts import Cut, Parameter, Way
from graphscope._data.location import Location

# A program that makes new lines or leaves without end must not make the masks grow with them.
_MOST_CUTS = 4096
# More terms than a loss has.
_MOST_SCALARS = 64
# One update without a gradient is a branch that a batch did not take.
_STARVED_UPDATES = 2


class RawCut(NamedTuple):
    """A `Cut` before its fate is known, with the leaves behind it as a mask."""

    way: Way
    call: str
    locations: tuple[Location | None, ...]
    parameters: int
    certain: bool = True


class CutLog:
    """Hands out a bit for each cut. Attributes that are ints are sets of cuts, as masks."""

    def __init__(self, keep_step: Callable[[int], None]) -> None:
        self.without_grad = 0
        """The cuts that came from switching gradients off."""
        self._keep_step = keep_step
        self._cuts: list[RawCut] = []
        self._bits: dict[RawCut, int] = {}
        self._in_loss = self._constant = self._fatal = self._inner = 0
        self._latest_constant = 0
        self._updated = False
        self._updated_after: dict[int, int] = {}
        """For a cut that gave a constant term: the leaves that were updated from its losses."""
        self._scalars: dict[int, set[int]] = {}
        """By bit, the numbers of the scalars that were cut since the last loss."""
        self._masks = self._constraints = 0
        self._fresh = self._since_update = 0
        """The cuts made since the last update, and those of them that reached a loss. A state that
        is carried over brings older ones along, which starve nobody."""
        self._first_step: dict[int, int] = {}
        self._harmless: dict[int, int] = {}
        """For each cut, the leaves that had a gradient in spite of it."""
        self._starved: dict[int, tuple[int, int]] = {}
        """For each cut, the leaves behind it that have had none since, and for how many updates."""

    def bit(self, cut: RawCut) -> int:
        """Return the bit of a cut that has just been made, or 0 if there is no room for it."""
        if (bit := self._bits.get(cut, 0)) == 0 and len(self._cuts) < _MOST_CUTS:
            bit = self._bits[cut] = 1 << len(self._cuts)
            self._cuts.append(cut)
            self._masks |= bit if cut.way == "integer" else 0
            self.without_grad |= bit if cut.way == "no_grad" else 0
        self._fresh |= bit
        return bit

    def listed(self, mask: int) -> list[RawCut]:
        return [self._cuts[position] for position in bits(mask)]

    def parameters_behind(self, mask: int) -> int:
        """Return the leaves whose history these cuts dropped."""
        parameters = 0
        for cut in self.listed(mask):
            parameters |= cut.parameters
        return parameters

    def saw_scalars(self, bit: int, numbers: Iterable[int]) -> None:
        """Note the nodes of the single numbers that a cut was given."""
        if len(known := self._scalars.setdefault(bit, set())) < _MOST_SCALARS:
            known.update(numbers)

    def saw_constraint(self, cuts: int) -> None:
        """Note that the boolean cuts among these were used as a mask."""
        self._constraints |= cuts & self._masks

    def saw_in_loss(self, cut: RawCut, step: int) -> None:
        """Take a cut to reach the loss, where it cannot be followed, as in a compiled region."""
        if bit := self.bit(cut):
            self._first_step.setdefault(bit.bit_length() - 1, step)
            self._in_loss |= bit
            self._inner |= bit

    def saw_loss(
        self,
        loss: Provenance,
        nodes: NDArray[np.int64],
        step: int,
        *,
        has_history: bool,
        trains: bool,
    ) -> None:
        """Note the cuts behind a loss. `nodes` are the sequence numbers of its graph."""
        if not has_history:
            self._fatal |= loss.cuts
            return
        if new := loss.cuts & ~self._in_loss:
            self._first_step.update(dict.fromkeys(bits(new), step))
            self._keep_step(step)
        self._in_loss |= loss.cuts
        if self._updated:
            self._latest_constant, self._since_update, self._updated = 0, 0, False
        self._since_update |= (loss.cuts | self._inner) & self._fresh
        # A loss built on fresh leaves may be the first stage of a backward that is done in two.
        if trains and (loss.parameters > ANONYMOUS or not loss.number):
            added = bits(loss.cuts & ~(loss.shaping | self._constraints))
            self._latest_constant |= sum(1 << p for p in added if not self._is_also_live(p, nodes))
            self._constant |= self._latest_constant
        if trains:
            self._scalars.clear()

    def saw_update(self, leaves: int, reached: int) -> None:
        """Note the step of an optimizer that holds `leaves`, of which passes `reached` some."""
        for position in bits(self._since_update):
            behind = self._cuts[position].parameters & leaves
            self._harmless[position] = self._harmless.get(position, 0) | behind & reached
            if starved := behind & ~self._harmless[position]:
                earlier, updates = self._starved.get(position, (0, 0))
                self._starved[position] = earlier | starved, updates + 1
        for position, (starved, _) in self._starved.items():
            self._harmless[position] |= starved & reached
        self._updated, self._fresh = True, 0
        for position in bits(self._latest_constant):
            self._updated_after[position] = self._updated_after.get(position, 0) | leaves

    def facts(
        self, parameters: Mapping[int, Parameter], is_refuted: Callable[[RawCut], bool]
    ) -> list[Cut]:
        """List the cuts whose values reached a loss. `parameters` is by bit position."""
        return [
            Cut(
                way=cut.way,
                call=cut.call,
                locations=tuple(dict.fromkeys(filter(None, cut.locations))),
                parameters=tuple(parameters[p] for p in bits(cut.parameters) if p in parameters),
                certain=cut.certain,
                reaches_loss=bool(self._in_loss >> position & 1),
                constant_term=bool(self._constant >> position & 1)
                and bool(cut.parameters & self._updated_after.get(position, -1)),
                broke_backward=bool(self._fatal >> position & 1),
                stopped=self._stopped(position, parameters) if cut.certain else (),
                first_step=self._first_step.get(position),
            )
            for position in bits(self._in_loss | self._fatal)
            for cut in [self._cuts[position]]
            if not is_refuted(cut)
        ]

    def _stopped(self, position: int, parameters: Mapping[int, Parameter]) -> tuple[Parameter, ...]:
        """Return the parameters that learned until this cut appeared, and not since."""
        starved, updates = self._starved.get(position, (0, 0))
        if updates < _STARVED_UPDATES:
            return ()
        still = filter(None, map(parameters.get, bits(starved & ~self._harmless[position])))
        return tuple(parameter for parameter in still if parameter.reached)

    def _is_also_live(self, position: int, nodes: NDArray[np.int64]) -> bool:
        """Say whether a cut's scalars are in the loss with their history too, so it was meant."""
        numbers = self._scalars.get(1 << position)
        return numbers is not None and all(n and n - 1 in nodes for n in numbers)
