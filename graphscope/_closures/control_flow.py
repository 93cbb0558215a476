"""`control_flow()` and `compare_paths()`: which way the loops and branches of a call went."""

from dataclasses import replace
from typing import Any

from graphscope._capture import WatchedCall
from graphscope._closures import cotangents
from graphscope._closures.arguments import Arguments
from graphscope._closures.evaluation import Evaluation, Function, check_function, name_of
from graphscope._closures.tracer.tracer import Tracer
from graphscope._closures.trees import described
from graphscope._compare.random_state import RandomState
from graphscope._data.branches import Trace, first_fork
from graphscope._data.control_flow import ControlFlow, PathComparison
from graphscope._diff import diff_steps

# These hand a tensor's values to the host, but not as numbers that a condition could test.
_NOT_NUMBERS = frozenset({"cpu", "to", "repr", "format"})


def control_flow(f: Function, /, *args: Any) -> ControlFlow:
    """Call `f(*args)` once and pull back ones; count each loop and branch on the way.

        print(gs.control_flow(lambda xs: [x * x if x > 0 else -3 * x for x in xs], xs))

    The report has a row for each line of your code, with its nodes and their backward time, and
    marks the branches that depend on a tensor's value. Arguments are as for `pullback`.
    """
    return traced(f, args)[0]


def compare_paths(f: Function, first: tuple[Any, ...], second: tuple[Any, ...]) -> PathComparison:
    """Call `f` with two tuples of arguments; show where the paths part, and diff the graphs.

        print(gs.compare_paths(newton_sqrt, (2.0,), (1e6,)))

    Both calls start from the same random state, and yours is restored at the end.
    """
    for arguments in (first, second):
        if not isinstance(arguments, tuple):
            raise TypeError(
                f"compare_paths() takes two tuples of arguments, not {described(arguments)}. "
                "For a function of one argument, write compare_paths(f, (a,), (b,))."
            )
    with RandomState():
        before, trace_before = traced(f, first)
    with RandomState():
        after, trace_after = traced(f, second)
    fork = first_fork(trace_before, trace_after) if trace_before and trace_after else None
    return PathComparison(before, after, fork, diff_steps(before.step, after.step))


def traced(function: Function, args: tuple[Any, ...]) -> tuple[ControlFlow, Trace | None]:
    """Run a function under the tracer, and return its control flow and the path that it took.

    One run gives both the path and the graph, so they agree even if the function has state.
    """
    check_function(function)
    tracer = Tracer(function)

    def notice(read: str) -> None:
        if read not in _NOT_NUMBERS:
            tracer.notice_read()

    watch = WatchedCall(on_read=notice, with_arguments=True)
    evaluation = Evaluation(function, Arguments(args), run=lambda _, own: watch.run(tracer, own))
    seeds, leaves = cotangents.ones_like(evaluation.output), evaluation.graph_leaves()
    with watch.timing(evaluation.tensors):
        evaluation.gradients(seeds, leaves)
    # Tracing slows the forward pass down many times over, but not the backward pass.
    step = replace(watch.step(evaluation.tensors), forward_seconds=None, module_calls={})
    trace = tracer.trace()
    branches = (
        None if trace is None else tuple(sorted(trace.branches, key=lambda branch: branch.place))
    )
    return ControlFlow(name_of(function), step, branches, tracer.notes), trace
