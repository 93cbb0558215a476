"""What each live tensor was computed from, kept beside the tensor rather than in its graph.

Sets of parameters and of cuts are bit masks, so that following a call takes a few integer ORs.
"""

from collections.abc import Iterator

from graphscope._capture.tensors import Records
from graphscope._capture.torch_private import TensorRef
from graphscope._data.facts import Pairing
from graphscope._data.location import Location

ANONYMOUS = 1
"""The bit of every leaf that has none of its own."""
UNSEEN = 2
"""The bit of history that we did not see being made, as under `vmap` or `as_subclass`."""

# A leak shows long before so many tensors with old history are alive.
_MOST_SURVIVORS = 4096
# Going through so many records takes less time than a small step.
_FEW_SURVIVORS = 256


class Provenance(TensorRef):
    """Where one tensor came from.

    Most tensors need only the slots. The rest are class attributes until they are set, which spares
    the garbage collector a dict for each tensor.
    """

    __slots__ = ("__dict__", "location", "number", "parameters", "step")

    parameters: int
    """The leaves that a gradient would reach from here."""
    step: int
    """When it was made. Each `autograd.grad` that frees its graph counts as a step here too."""
    number: int
    """The number of the first node that its call made, counted from 1; 0 if it has no history."""
    location: Location | None
    cuts = 0
    """The cuts that its values came through."""
    shaping = 0
    """The part of `cuts` that influences a gradient. The rest were only added on."""
    span = 0
    """How many steps back its history goes."""
    joined_at: Location | None = None
    """The line that tied it to an earlier step's history."""
    twins: tuple[int, ...] = ()
    """The numbers of the tensors that it holds detached, as `(y - x).detach()` holds x."""
    subtracted = 0
    """For a difference, the number of what was taken away."""
    alias_of = 0
    """The parameter whose memory this is, through `.data` or `detach()`."""
    original: "Provenance | None" = None
    """The same for a tensor that has no history and is no parameter, such as a buffer."""
    pairing: Pairing | None = None
    """The broadcast that made it a table of all pairs, if it has no history that would show it."""
    is_leaf_record = False
    """Whether it is a leaf with a bit of its own."""
    is_gradient = False
    """Whether it is some leaf's `.grad`, or was computed from one."""

    @property
    def is_plain_data(self) -> bool:
        """Whether it owes nothing to a parameter or a gradient, and no probe is following it."""
        return not (
            self.parameters or self.cuts or self.alias_of or self.is_gradient or self.pairing
        )


class Provenances(Records[Provenance]):
    """The column of provenances in the table of tensors."""

    _started = _survivors = 0

    def __init__(self) -> None:
        super().__init__(Provenance)

    @property
    def is_due(self) -> bool:
        """Whether a sweep costs no more than making the new records did, even in a leak."""
        return self._survivors <= max(_FEW_SURVIVORS, 16 * self._started)

    @property
    def is_swept(self) -> bool:
        return not self._started

    def start(self, tensor: object, step: int = 0) -> Provenance:
        origin = Records.start(self, tensor)
        origin.step, origin.location = step, None
        origin.parameters = origin.number = 0
        self._started += 1
        return origin

    def sweep(self, step: int) -> None:
        """Forget the constants, and the cuts that are no longer recent, as in a replay buffer."""
        self._started = self._survivors = 0
        for key, origin in [*self.items()]:
            is_recent = origin.step >= step - 1 and not origin.is_plain_data
            if origin.is_leaf_record or is_recent:
                continue
            if origin.parameters and self._survivors < _MOST_SURVIVORS:
                self._survivors += 1
            else:
                self.pop(key, None)


def bits(mask: int) -> Iterator[int]:
    """Yield the positions of the set bits, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
