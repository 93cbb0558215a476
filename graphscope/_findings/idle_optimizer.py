"""idle_optimizer: an optimizer steps again and again, and never has a gradient to apply."""

from collections.abc import Iterator

from graphscope._data.finding import Finding
from graphscope._data.recording import Recording
from graphscope._findings.histories import histories
from graphscope._findings.needs import UPDATE
from graphscope._findings.phrases import names, places, subject, verb

NEEDS = (UPDATE,)

# Fewer may be steps that only set a scheduler or a scaler going.
_FEWEST_STEPS = 3


def find(recording: Recording) -> Iterator[Finding]:
    """Report only frozen weights. Other rules say why trainable ones have no gradient."""
    run = histories(recording)
    for optimizer in run.optimizers.values():
        # A weight that has had a gradient at a step counts as reached.
        could_learn = optimizer.trainable or optimizer.parameters & run.log.reached
        if could_learn or optimizer.watched_updates < _FEWEST_STEPS:
            continue
        if not (parameters := run.log.among(optimizer.parameters)):
            continue
        frozen_at = [
            e.location for e in run.of_kind("frozen") if e.parameters & optimizer.parameters
        ]
        # While something else learns, these may be waiting for their turn.
        is_alone = not run.trained
        yield Finding(
            "idle_optimizer",
            "warning" if is_alone else "note",
            f"the optimizer has nothing to apply: it holds only {subject(parameters)}, which "
            f"{verb(parameters, 'is', 'are')} frozen",
            "call requires_grad_(True) on them, or build the optimizer from the weights that "
            "should learn.",
            places(*frozen_at[-1:], optimizer.built_at, optimizer.stepped_at),
            f"It was seen to step {optimizer.watched_updates:,} times without a gradient."
            + " No weight was updated." * is_alone,
            names(parameters),
        )
