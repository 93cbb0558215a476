"""The user's text in DOT, where it must stay text."""

from collections.abc import Iterable
from html import escape

import graphviz

from graphscope._data.words import printable

# These have the same widths everywhere, so text still fits its box on another machine.
FONT = "Arial,Helvetica,Liberation Sans,sans-serif"


def markup(text: str) -> str:
    """Text for an HTML-like label. Graphviz expands \\N and \\G there too, and refuses no text."""
    return escape(printable(text), quote=False).replace("\\", "\\\\") or " "


def styled(text: str, color: str, size: int = 11, *, bold: bool = False) -> str:
    words = f"<B>{markup(text)}</B>" if bold else markup(text)
    return f'<FONT COLOR="{color}" POINT-SIZE="{size}">{words}</FONT>'


def table(rows: Iterable[str], padding: int = 0) -> str:
    """A whole HTML-like label, from the cells of each row."""
    body = "".join(f"<TR>{cells}</TR>" for cells in rows)
    return f'<<TABLE BORDER="0" CELLPADDING="{padding}" CELLSPACING="0">{body}</TABLE>>'


def tooltip(lines: list[str]) -> str:
    """Lines for a `tooltip` attribute, where Graphviz reads entities once and backslashes twice."""
    plain = (printable(line).replace("\\", "\\\\\\\\").replace("&", "&amp;") for line in lines)
    return str(graphviz.nohtml("\\n".join(line.replace('"', "&quot;") for line in plain)))
