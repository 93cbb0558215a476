"""graph_growth: history, or any tensor, is kept alive from step to step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from graphscope._data.column import Floats
from graphscope._data.facts import Growth
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._data.training import ModelCalls
from graphscope._data.words import plural, size
from graphscope._findings.needs import STEPS
from graphscope._findings.phrases import places

NEEDS = (STEPS,)

# Two rises may be a cache or an optimizer's state that fills.
_LEAST_RISES = 3
# Keeping each step's loss is no leak. A line must add this many bytes a step, and this share
# of the peak.
_LEAST_BYTES, _LEAST_SHARE = 1024, 1e-4
# A loop holds two graphs while it replaces a variable, and a third may be a best result so far.
_PILE = 4
# A smaller graph sets no peak that matters beside the memory of the process itself.
_LARGE_GRAPH = 64 * 2**20
# History that is collected within one update and then let go is accumulation, so a leak must span
# several updates: one more if it is let go now and then, as at the end of an epoch.
_FEWEST_UPDATES, _FEWEST_STEPS = 2, 3
# Without an optimizer, only its length tells history that is let go from accumulation.
_LONGEST_ACCUMULATION = 10


def find(recording: Recording) -> Iterator[Finding]:
    leaks = [growth for growth in recording.facts.of(Growth) if _is_leak(growth)]
    chains = [growth for growth in leaks if growth.chained]
    # A chain also keeps the tensors that its nodes saved, which is no cause of its own.
    piles = [growth for growth in leaks if not growth.chained and (growth.kept_at or not chains)]
    yield from map(_finding, chains + piles) if leaks else _growing_lines(recording.steps)
    training = max((step.saved_bytes or 0 for step in recording.steps if step.passes), default=None)
    for line in recording.facts.of(ModelCalls):
        if training is not None and not line.trained:
            yield from _evaluation_graphs(line, training)


def _evaluation_graphs(line: ModelCalls, training_bytes: float) -> Iterator[Finding]:
    """Find an evaluation whose graphs pile up, or whose one graph outweighs that of training."""
    # In training mode, graphs that are still alive may be waiting for their backward pass.
    is_evaluation = not line.is_training or (line.scored_at and (line.dropped or line.over_loader))
    if not is_evaluation:
        return
    kept_at = None
    if line.most_alive >= _PILE:
        message = (
            f"evaluation keeps the graphs of {line.most_alive:,} or more batches alive at once"
        )
        why = "Results are kept with their history, which no backward pass frees."
        why += f" Each batch holds {size(line.saved_bytes)}." * (line.saved_bytes > 1)
        kept_at = line.stored_at or line.added_at
    elif line.saved_bytes > max(2 * training_bytes, _LARGE_GRAPH):
        message = (
            f"evaluation builds a graph of {size(line.saved_bytes)}, and training only "
            f"{size(training_bytes)}"
        )
        why = "No backward pass uses it. eval() does not switch gradients off."
    else:
        return
    fix, lines = "evaluate under torch.no_grad().", places(kept_at, line.location, line.scored_at)
    yield Finding("graph_growth", "warning", message, fix, lines, why, step=line.step)


def _is_leak(growth: Growth) -> bool:
    """Say whether history was kept for longer than accumulation or a bounded window explains."""
    if not (growth.was_reset or growth.still_growing):
        return False
    if growth.updates is None:
        return growth.steps >= (_LONGEST_ACCUMULATION if growth.was_reset else _FEWEST_STEPS + 1)
    extra = growth.was_reset
    return growth.steps >= _FEWEST_STEPS + extra and growth.updates >= _FEWEST_UPDATES + extra


def _finding(growth: Growth) -> Finding:
    amount = "with every step"
    if growth.nodes_per_step:
        nodes = plural(round(growth.nodes_per_step), "node")
        tensors = f" and {size(growth.bytes_per_step)} of tensors" if growth.bytes_per_step else ""
        amount = f"by {nodes}{tensors} a step"
    if growth.retained_at:
        why = "A state is carried over with its history, so each backward goes through them all."
        fix = "detach() the state between steps, and remove retain_graph=True."
    elif growth.chained:
        why = "This tensor is computed from its own earlier value, and so holds every step's graph."
        fix = "detach() what goes into it; for a running total, .item() does as well."
    else:
        why = "A tensor that is stored with its history holds its whole graph; .cpu() keeps it too."
        fix = "store tensor.detach() or .item(), or compute it under torch.no_grad()."
    return Finding(
        "graph_growth",
        "warning",
        f"the history of {growth.steps:,} steps is alive at once, and grows {amount}",
        fix,
        places(*growth.kept_at, *growth.locations[:2], growth.retained_at),
        why,
    )


def _growing_lines(steps: Sequence[Step]) -> Iterator[Finding]:
    """Find lines that hold more at the start of iteration after iteration. It needs `memory`.

    Within an iteration, variables fill one after another, so only its first step is compared. A
    step without a backward pass belongs to none, and stands for itself.
    """
    firsts = {s if s.iteration is None else s.iteration: s for s in reversed(steps)}.values()
    measured = [(step.index, step.memory) for step in reversed(firsts) if step.memory is not None]
    held: defaultdict[tuple[str, Location], Floats] = defaultdict(lambda: np.zeros(len(measured)))
    for position, (_, memory) in enumerate(measured):
        for device, part in memory.devices.items():
            for holder in part.at(-np.inf):
                if holder.location and holder.kind not in ("parameters", "optimizer state"):
                    held[device, holder.location][position] += holder.bytes
    for (device, location), sizes in sorted(held.items(), key=lambda item: -item[1][-1]):
        changes = np.diff(sizes)
        rises = np.flatnonzero(changes > 0)
        if len(rises) < _LEAST_RISES or (changes < 0).any():
            continue
        # The first rise also holds what each step replaces, such as the last batch's output.
        first, last = measured[rises[0] + 1][0], measured[-1][0]
        peak = max(memory.peak_bytes for _, memory in measured)
        per_step = changes[rises[0] + 1 :].sum() / (last - first)
        has_stopped = len(changes) - 1 - rises[-1] >= np.diff(rises).max()
        if not has_stopped and per_step >= max(_LEAST_BYTES, _LEAST_SHARE * peak):
            yield Finding(
                "graph_growth",
                "warning",
                f"tensors from one line pile up on {device}: {size(sizes[-1])} by step {last:,}, "
                f"and {size(per_step)} more with each step",
                "keep only the numbers that you need, or put a bound on what stores them.",
                (location,),
                "Something keeps them from step to step, and has never let one go.",
                step=last,
            )
