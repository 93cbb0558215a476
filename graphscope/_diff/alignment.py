"""Lines up two sequences, as a text diff does."""

from collections.abc import Iterator

import numpy as np
from rapidfuzz.distance import Levenshtein

from graphscope._data.column import Rows
from graphscope._data.edits import rows_where
from graphscope._diff.labels import Codes, Numbers

# Alignment takes time in proportion to length times distance. Past both of these limits it would
# take seconds, so the sequences are halved and their halves aligned apart.
_MOST_CELLS = 2**30
_MOST_DISTANCE = 4096


def align(before: Numbers, after: Numbers) -> Rows:
    """Return for each position before that of its equal after, or -1. No two pairs cross."""
    matches = np.full(len(before), -1, np.int32)
    start = _common_length(before, after)
    end = _common_length(before[start:][::-1], after[start:][::-1])
    old_stop, new_stop = len(before) - end, len(after) - end
    matches[:start] = np.arange(start)
    matches[old_stop:] = np.arange(new_stop, len(after))
    if start < min(old_stop, new_stop):
        middles = before[start:old_stop].tolist(), after[start:new_stop].tolist()
        for old, new, length in _equal_runs(*middles, start, start):
            matches[old : old + length] = np.arange(new, new + length)
    return matches


def align_rows(matches: Rows, codes: Codes, before: Rows, after: Rows) -> None:
    """Align some rows of each side by their codes, and write the pairs into `matches`."""
    found = align(codes.before[before], codes.after[after])
    matches[before[found >= 0]] = after[found[found >= 0]]


def gaps(matches: Rows, length: int) -> Iterator[tuple[Rows, Rows]]:
    """Yield the unmatched rows of both sides between two neighbouring pairs of an alignment."""
    rows = rows_where(matches >= 0)
    old, new = np.r_[-1, rows, len(matches)], np.r_[-1, matches[rows], length]
    for gap in np.flatnonzero((np.diff(old) > 1) & (np.diff(new) > 1)).tolist():
        yield (
            np.arange(old[gap] + 1, old[gap + 1], dtype=np.int32),
            np.arange(new[gap] + 1, new[gap + 1], dtype=np.int32),
        )


def _common_length(before: Numbers, after: Numbers) -> int:
    length = min(len(before), len(after))
    return int(np.append(before[:length] != after[:length], True).argmax())


def _equal_runs(
    before: list[int], after: list[int], old_start: int, new_start: int
) -> Iterator[tuple[int, int, int]]:
    """Yield each stretch that both sequences share, as its two starts and its length."""
    if (
        len(before) * len(after) > _MOST_CELLS
        and Levenshtein.distance(before, after, score_cutoff=_MOST_DISTANCE) > _MOST_DISTANCE
    ):
        old, new = len(before) // 2, len(after) // 2
        yield from _equal_runs(before[:old], after[:new], old_start, new_start)
        yield from _equal_runs(before[old:], after[new:], old_start + old, new_start + new)
        return
    for run in Levenshtein.editops(before, after, score_hint=64).as_matching_blocks():
        yield old_start + run.a, new_start + run.b, run.size
