"""same_samples: ranks that hold the same model do the same work, where they should share it out."""

from collections.abc import Collection, Iterator

from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.words import plural
from graphscope._ranks.rank import Rank, are_equal
from graphscope._values.run import Row, first, outputs

# One step may be a warm-up on a made-up batch.
FEWEST_STEPS = 2


def find(one: Rank, other: Rank) -> Iterator[Finding]:
    valued = {step.index for step in other.recording.steps if step.values}
    steps = [index for index, work in one.work.items() if outputs(work) and index in valued]
    if len(steps) >= FEWEST_STEPS and all(_is_same(one.work[n], other.work[n]) for n in steps):
        yield Finding(
            "same_samples",
            "warning",
            "{who} train on the same samples",
            "give each rank its own part of the data, with a DistributedSampler or a seed that "
            "depends on the rank.",
            tuple(dict.fromkeys(filter(None, _lines_of_batch(one.work[steps[0]])))),
            f"In each of {plural(len(steps), 'step')} they hold the same weights and compute the "
            "same numbers, so the further ranks add nothing to the batch.",
            step=steps[0],
        )


def _lines_of_batch(work: Collection[Row]) -> Iterator[Location | None]:
    """Yield the lines that made the model's first input, the latest first, and its reader."""
    for reader in outputs(work):
        if row := first(source for source in reader.inputs if source not in work):
            while row:
                if not are_equal(source := first(row.inputs), row):  # A copy chooses no samples.
                    yield row.location
                row = source
            yield reader.location
            return


def _is_same(ours: Collection[Row], theirs: Collection[Row]) -> bool:
    """Return whether two passes are equal until the ranks draw other numbers, as dropout does.

    Ranks that share a batch by design hold other weights, or go on with other parts of a tensor.
    """
    if len(ours) != len(theirs):
        return False
    is_drawn = has_output = False
    for a, b in zip(ours, theirs, strict=True):
        is_drawn |= a.draw != b.draw
        if (a.role == "weight" or not is_drawn) and a.measured:
            if not are_equal(a, b):
                return False
            has_output |= a.role == "output"
    return has_output
