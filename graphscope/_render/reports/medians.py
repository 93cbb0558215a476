"""A typical step: one whose times are medians over all the steps that repeat it."""

from collections.abc import Sequence
from dataclasses import replace

from graphscope._data.step import Step
from graphscope._data.timing import median_of_known
from graphscope._diff.rows import typical_times


def typical(step: Step, repeats: Sequence[Step]) -> Step:
    """Return the step with each time replaced by its median, so that no stall decides a table.

    Nodes get the lower of two middle times, since a first step also warms up or compiles.
    """
    steps = [step, *repeats]
    own = step.operations
    alike = [o for s in steps if own and (o := s.operations) and o.structure == own.structure]
    calls = {
        path: call._replace(
            seconds=median_of_known(
                s.module_calls[path].seconds for s in steps if path in s.module_calls
            )
        )
        for path, call in step.module_calls.items()
    }
    return replace(
        step,
        nodes=typical_times(step.nodes, [each.nodes for each in steps], 0.5),
        operations=own and typical_times(own, alike, 0.5),
        module_calls=calls,
        forward_seconds=median_of_known(each.forward_seconds for each in steps),
        backward_seconds=median_of_known(each.backward_seconds for each in steps),
    )
