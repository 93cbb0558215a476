"""The operations of a call just before a pause, and of the call just after it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median

from graphscope._compare.program import StepFunction
from graphscope._compare.recorded_calls import record_calls
from graphscope._data.idle import OperationPenalty
from graphscope._data.location import Location
from graphscope._data.nodes import Node
from graphscope._data.ops import LEAF
from graphscope._record import record

Profile = dict[tuple[str, str | None, Location | None], list[Node]]
"""One call's forward operations and backward nodes, by op, module and line."""

_CALLS = 4


def profiles_around(fn: StepFunction, pause: Callable[[], None]) -> tuple[Profile, Profile]:
    """Profile the calls before and after a pause in one step, as closing one cools the caches."""

    def calls() -> None:
        for _ in range(_CALLS - 1):
            fn()
        pause()
        fn()

    step = record_calls(record(ops=True), calls).step
    runs: Profile = defaultdict(list)
    for node in (*(step.operations or ()), *step.nodes):
        if node.seconds is not None:
            runs[node.op, node.module, node.location].append(node)

    before: Profile = {}
    after: Profile = {}
    for key, nodes in runs.items():
        # A leaf is one node for all the calls, so its time cannot be shared out among them.
        if key[0] != LEAF and (each := len(nodes) // _CALLS):
            before[key], after[key] = nodes[-2 * each : -each], nodes[-each:]
    return before, after


def penalties(before: Sequence[Profile], after: Sequence[Profile]) -> tuple[OperationPenalty, ...]:
    """Return each operation's median host time over the repeats, largest increase first."""
    found = [
        OperationPenalty(
            *key, *(median(_host_seconds(p.get(key, [])) for p in side) for side in (before, after))
        )
        for key in dict.fromkeys(key for profile in after for key in profile)
    ]
    return tuple(sorted(found, key=lambda operation: operation.delta, reverse=True))


def kernel_time(profiles: Sequence[Profile]) -> float | None:
    totals = (
        sum(node.kernel_seconds or 0 for nodes in profile.values() for node in nodes)
        for profile in profiles
    )
    return median(totals) or None


def _host_seconds(nodes: list[Node]) -> float:
    return sum(node.host_seconds or node.seconds or 0 for node in nodes)
