"""Pictures as files: .svg, .png and .pdf, or a graph's source as .dot or .gv."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import graphviz

from graphscope._file.atomic import replacing, write_text
from graphscope._render.chart import Chart
from graphscope._render.layout import INSTALL, GraphvizError, lay_out
from graphscope._render.pictures import picture

_PNG_DPI = "144"
# A larger picture is scaled down. Past 32,767 pixels, Graphviz would do that with a warning.
_MOST_INCHES = "200"


def write(result: object, path: Path, **options: Any) -> None:
    graph = picture(result, **options)
    file_format = path.name.rpartition(".")[2].lower()
    is_source = file_format in ("dot", "gv")
    if isinstance(graph, Chart):
        if is_source:
            raise ValueError(
                f"cannot save {path}: a chart has no DOT source; use .svg, .png or .pdf"
            )
        image = graph.image(file_format)
    else:
        image = graph.source.encode() if is_source else _laid_out(graph, file_format, path)
    with replacing(path) as file:
        file.write(image)


def svg_address(drawn: graphviz.Digraph | Chart) -> str:
    """Draw a picture into a `data:` address, for the `src` of an image."""
    svg = drawn.image("svg") if isinstance(drawn, Chart) else lay_out(drawn.source, "svg")
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"


def _laid_out(graph: graphviz.Digraph, file_format: str, path: Path) -> bytes:
    """Draw a graph, or keep its source beside `path` if Graphviz cannot."""
    if file_format == "png":
        graph.graph_attr.update(dpi=_PNG_DPI, size=_MOST_INCHES)
    try:
        return lay_out(graph.source, file_format)
    except GraphvizError as error:
        kept = path.with_suffix(".dot")
        write_text(kept, graph.source)
        raise GraphvizError(
            f"cannot draw {path} ({error}). Its source is kept as {kept}. {INSTALL}, "
            f'then save again or run: dot -T{file_format} "{kept}" -o "{path}"'
        ) from None


def picture_address(result: object, **options: Any) -> str | None:
    """Draw a result into a `data:` address, or return None if it has nothing to draw."""
    try:
        drawn = picture(result, **options)
    except ValueError:
        if options:
            raise
        return None
    return svg_address(drawn)
