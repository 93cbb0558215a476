"""The text of a failed assertion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphscope._data.edits import Diff
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Verdict
from graphscope._render.reports.diff import diff_details, diff_summary
from graphscope._render.terminal import plain_text


@dataclass(frozen=True)
class _Failure:
    blocks: Sequence[Block]


@reporter.register
def _(failure: _Failure) -> Iterator[Block]:
    yield from failure.blocks


def failure_text(verdict: str, details: Sequence[Block]) -> str:
    """Lay a verdict and its details out as plain text."""
    return plain_text(_Failure([Verdict(verdict), *details]))


def edits_text(diff: Diff) -> str:
    """Describe a diff's edits without the times, which play no part in the verdict."""
    return failure_text(diff_summary(diff), list(diff_details(diff, costs=False)))
