"""A typical step: one whose times are medians over all the steps that repeat it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphscope._data.nodes import Nodes
from graphscope._data.step import Step
from graphscope._data.timing import median_of_known


def typical(step: Step, repeats: Sequence[Step]) -> Step:
    """Return the step with each time replaced by its median, so that no stall decides a table."""
    steps = [step, *repeats]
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
        nodes=_typical_nodes(step.nodes, [each.nodes for each in steps]),
        operations=step.operations
        and _typical_nodes(step.operations, [s.operations for s in steps]),
        module_calls=calls,
        forward_seconds=median_of_known(each.forward_seconds for each in steps),
        backward_seconds=median_of_known(each.backward_seconds for each in steps),
    )


def _typical_nodes(nodes: Nodes, others: Sequence[Nodes | None]) -> Nodes:
    """Take the lower of two middle times, since a first step also warms up or compiles."""
    times = [o.measures.seconds for o in others if o is not None and o.structure == nodes.structure]
    seconds = np.sort(times, axis=0)[(len(times) - 1) // 2]
    return replace(nodes, measures=replace(nodes.measures, seconds=seconds))
