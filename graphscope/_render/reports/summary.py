"""A report cut down to one screen, as the command line prints it."""

from collections.abc import Iterator

from graphscope._data.finding import Finding
from graphscope._data.words import listing
from graphscope._render.dispatch import report, reporter
from graphscope._render.document import Block, Listing, Note, Summary, Table

SCREEN_LINES = 40


@reporter.register
def _(summary: Summary) -> Iterator[Block]:
    """Drop the tables that are asides or would not fit. Reports put what matters most first.

    No finding, edit or caveat is ever dropped, however many there are.
    """
    lines, is_full = 0, False
    left_out: list[str] = []
    for block in report(summary.result):
        if isinstance(block, Table):
            is_full |= not block.is_aside and lines + _height(block) > SCREEN_LINES
        if isinstance(block, Table) and (is_full or block.is_aside):
            left_out.append(block.title.partition(" (")[0].partition(",")[0])
        else:
            lines += _height(block)
            yield block
    if left_out:
        titles = listing([f'"{title}"' for title in dict.fromkeys(left_out)])
        yield Note(f"For {titles}, use {summary.rest}.")


def _height(block: Block) -> int:
    """Estimate a block's lines on a wide screen, with the empty one before it."""
    match block:
        case Table():
            return 3 + len(block.rows)
        case Listing():
            return 2 + len(block.lines)
        case Finding():
            return 4 + len(block.locations)
    return 2
