"""stale_graph: backward ran into history that an earlier backward had freed."""

from collections.abc import Iterator

from graphscope._data.facts import Failure
from graphscope._data.finding import Finding
from graphscope._data.recording import Recording
from graphscope._findings.needs import BACKWARD
from graphscope._findings.phrases import at, places

NEEDS = (BACKWARD,)

_SUM_THE_LOSSES = (
    "call backward once, on the sum of the losses, or give the first pass retain_graph=True. "
    "If the second loss should not train what made the tensor, detach() it there."
)
_DETACH = (
    "detach() it if it is only a value to carry over. If what made it should learn from this use, "
    "compute it anew for each backward."
)
_COMPUTE_AGAIN = (
    "compute the loss again before each backward. If you need two passes through one graph, give "
    "the first retain_graph=True."
)


def find(recording: Recording) -> Iterator[Finding]:
    return (_finding(failure) for failure in recording.facts.of(Failure) if failure.kind == "freed")


def _finding(failure: Failure) -> Finding:
    """Explain a second pass through one graph, or through a tensor that was carried over."""
    made, reused = next(iter(failure.made_at), None), next(iter(failure.reused_at), None)
    if made or reused:
        where = " by the same line in the next step" if made == reused else at(reused)
        when = at(made) or " earlier"
        message = f"a tensor made{when} is used again{where}, but its history is gone"
        fix = _SUM_THE_LOSSES if failure.is_second_loss else _DETACH
        lines = places(made, reused, failure.saved_at, failure.freed_at, *failure.made_at)
    else:
        message, fix = "backward ran a second time through the same graph", _COMPUTE_AGAIN
        lines = places(failure.backward_at, failure.freed_at, failure.saved_at)
    why = f"The earlier backward{at(failure.freed_at)} freed what {failure.op} had saved."
    return Finding("stale_graph", "error", message, fix, lines, why, step=failure.step)
