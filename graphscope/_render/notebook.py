"""Results shown inline in a notebook: the report as HTML, and the picture below it."""

from collections.abc import Iterable, Sequence
from html import escape

from graphscope._data.finding import Finding
from graphscope._data.words import printable
from graphscope._render.dispatch import report
from graphscope._render.document import (
    Block,
    Code,
    Listing,
    Note,
    Paragraph,
    Table,
    Verdict,
    set_code,
)
from graphscope._render.layout import INSTALL, GraphvizError
from graphscope._render.reports.cells import quoted

# Text takes the page's own colour, and tints are translucent, so that any theme will do.
_STYLE = """<style>
.graphscope p, .graphscope pre, .graphscope table { margin: .5em 0 }
.graphscope caption { caption-side: top; text-align: left; font-weight: bold; color: inherit }
.graphscope td, .graphscope th { padding: .15em .5em }
.graphscope .l, .graphscope .c { text-align: left }
.graphscope .r { text-align: right; white-space: nowrap }
.graphscope .c { font-family: monospace }
.graphscope .note { opacity: .75 }
.graphscope .added { background: #0072b233 }
.graphscope .removed { background: #d55e0033 }
.graphscope .changed { background: #9b59b633 }
.graphscope .finding { border-left: 3px solid #888; padding-left: .8em; margin: .8em 0 }
.graphscope .finding.error { border-color: #d55e00 }
.graphscope .finding.warning { border-color: #e69f00 }
.graphscope img { max-width: 100% }
</style>"""


def notebook_html(result: object) -> str:
    # The last two classes stop MathJax from reading a user's dollar signs as formulas.
    classes = "graphscope tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}">{_STYLE}\n{blocks_html(report(result))}\n{_image(result)}</div>'


def blocks_html(blocks: Iterable[Block]) -> str:
    """A report's blocks as escaped HTML, with classes and no styles."""
    return "\n".join(map(_block, blocks))


def _image(result: object) -> str:
    # It loads numpy, which `graphscope run` must not do before the program has set its threads.
    from graphscope._render.image import picture_address

    try:
        source = picture_address(result)
    except GraphvizError:
        return _block(Note(f"{INSTALL} to see the picture here."))
    # Notebooks strip an inline <svg> from untrusted output, and keep an <img>.
    return f'<img alt="The picture of this result" src="{source}">' if source else ""


def _block(block: Block) -> str:
    match block:
        case Verdict():
            return f'<p class="verdict"><strong>{_sentence(block.text)}</strong></p>'
        case Paragraph():
            return f"<p>{_sentence(block.text)}</p>"
        case Note():
            return f'<p class="note">Note: {_sentence(block.text)}</p>'
        case Table():
            return _table(block)
        case Listing():
            lines = "\n".join(f'<span class="{tone}">{_text(t)}</span>' for tone, t in block.lines)
            title = f"<p><strong>{_text(block.title)}</strong></p>" * bool(block.title)
            return f'<div class="listing">{title}<pre>{lines}</pre></div>'
        case Code():
            lines = "\n".join(map(_text, block.text.splitlines()))
            return f'<div class="listing"><pre>{lines}</pre></div>'
        case Finding():
            return _finding(block)


def _table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        aligned = zip(table.align, cells, strict=True)
        markup = "".join(f'<{tag} class="{align}">{_text(cell)}</{tag}>' for align, cell in aligned)
        return f"<tr>{markup}</tr>"

    body = "\n".join(row("td", cells) for cells in table.rows)
    head = f"<caption>{_text(table.title)}</caption><thead>{row('th', table.header)}</thead>"
    return f"<table>{head}<tbody>{body}</tbody></table>"


def _finding(finding: Finding) -> str:
    places = "\n".join(_text("  ".join(line)) for line in quoted(*finding.locations))
    severity = _text(finding.severity)
    parts = [
        f"<p><strong>{severity}: {_text(finding.kind)}.</strong> {_sentence(finding.message)}</p>",
        places and f"<pre>{places}</pre>",
        finding.explanation and f"<p>{_sentence(finding.explanation)}</p>",
        finding.fix and f"<p>Fix: {_sentence(finding.fix)}</p>",
    ]
    return f'<div class="finding {severity}">{"".join(parts)}</div>'


def _sentence(words: str) -> str:
    return set_code(words, _text, lambda code: f"<code>{_text(code)}</code>")


def _text(words: str) -> str:
    return escape(printable(words))
