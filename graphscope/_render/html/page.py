"""Puts the page together: the report, the panels, and the styles and script inline."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from graphscope._data.edits import Diff
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.step import Step
from graphscope._data.version import __version__
from graphscope._data.words import duration, plural, printable, size, spans
from graphscope._file.atomic import write_text
from graphscope._render.dispatch import report
from graphscope._render.document import Block, Listing, Paragraph, Table, Verdict
from graphscope._render.html.catalog import Catalog, Place
from graphscope._render.html.contents import Contents, contents, step_label, step_named
from graphscope._render.html.panel import Panel, panel, sides
from graphscope._render.html.placement import placement
from graphscope._render.image import picture_address, svg_address
from graphscope._render.layout import INSTALL, GraphvizError
from graphscope._render.notebook import blocks_html
from graphscope._render.reports.cells import PlaceCell, own_caller

_SHARE_OF_OTHERS = 0.15
"""The room for each further graph, beside that of the one that the page opens on."""
# Spare steps go in while the page stays under about 3 MB, and a few seconds to make.
MOST_PANELS, _MOST_PARTS, _MOST_NODES = 50, 15_000, 300_000


class _Target(NamedTuple):
    """Where the links of a verdict or a finding lead."""

    places: Sequence[Place]
    step: int | None = None
    finding: int | None = None
    """Its number among the findings. Each graph lists the box of each."""
    by_line: bool = True
    """Whether, for lack of a node, a box of its lines or of a line near them will do."""
    at_parting: bool = False
    """Whether it is the node at which the sides' values part."""


def write(result: object, path: Path, **options: Any) -> None:
    """Save a result as one page. The options are those of a picture."""
    parts, blocks, catalog = contents(result), report(result), Catalog()
    summary, findings, details = _sorted(blocks)
    culprit = _verdict_target(parts)
    targets = [_finding_target(finding, number, parts) for number, finding in enumerate(findings)]
    named = [place for target in (*targets, culprit) for place in target.places]
    named += _quoted(parts, blocks)
    named += [Place(side, own) for side, line in named if (own := own_caller(line))]
    panels = _panels(parts, findings, named, catalog, {} if parts.has_picture else options)
    try:
        layouts = [placement(sketch)._asdict() for sketch in catalog.sketches]
        image = picture_address(result, **options) if parts.has_picture else None
        missing = None
    except GraphvizError as error:
        missing = f"The picture is left out ({error}). {INSTALL}, then save again."
        warnings.warn(missing, stacklevel=4)
        panels = [replace(shown, graph=None, graph_notes=[]) for shown in panels]
        layouts, image = [], None
    listed = sorted(panels, key=lambda shown: shown.step.index if shown.step else 0)
    page = _template().render(
        title=next((block.text for block in summary if isinstance(block, Verdict)), parts.kind),
        parts=parts,
        summary=summary,
        culprit=culprit,
        findings=list(zip(findings, targets, strict=True)),
        details=details,
        panels=listed,
        opening=listed.index(panels[0]) if panels else None,
        switching={id: section for shown in panels for id, section in shown.sections.items()},
        image=image,
        missing=missing,
        catalog=catalog,
        graphs=[shown.graph for shown in listed],
        steps=[p.step and {"index": p.step.index, "graph": p.step.fingerprint} for p in listed],
        layouts=layouts,
    )
    write_text(path, page)


def _sorted(blocks: list[Block]) -> tuple[list[Block], list[Finding], list[Block]]:
    """Part the verdict, with the sentences and lines that follow it, from findings and the rest."""
    summary = list(takewhile(_runs_on, blocks))
    rest = blocks[len(summary) :]
    findings = [block for block in rest if isinstance(block, Finding)]
    return summary, findings, [block for block in rest if not isinstance(block, Finding)]


def _runs_on(block: Block) -> bool:
    return isinstance(block, Verdict | Paragraph) or (
        isinstance(block, Listing) and not block.title
    )


def _verdict_target(parts: Contents) -> _Target:
    found = parts.divergence
    if found and parts.culprit and parts.culprit in found.locations[:1]:
        before = [Place(0, found.before)] if found.before else []
        return _Target([Place(1, parts.culprit), *before], at_parting=True)
    return _Target(_places([parts.culprit] if parts.culprit else [], parts))


def _finding_target(finding: Finding, number: int, parts: Contents) -> _Target:
    places = _places(finding.locations, parts)
    # No other node stands in for a parameter that is not in the graph.
    by_line = finding.kind != "unused_parameter" or not finding.parameters
    return _Target(places, step_named(finding), number, by_line)


def _quoted(parts: Contents, blocks: Sequence[Block]) -> Iterator[Place]:
    """Yield the lines that the report names outside findings, each on its own side.

    The source view then shows them, so that they are links even if they made no node.
    """
    for found in (parts.divergence, *parts.divergence.others) if parts.divergence else ():
        yield from (Place(1, line) for line in found.locations)
        yield from [Place(0, found.before)] if found.before else ()
    rows = (row for block in blocks if isinstance(block, Table) for row in block.rows)
    lines = [cell.location for row in rows for cell in row if isinstance(cell, PlaceCell)]
    lines += [own_caller(line) for line in lines]
    for subject in parts.subjects.values():
        for side, step in enumerate(sides(subject)):
            lines = [line for line in lines if line not in step.nodes.structure.location.values]
            yield from (Place(side, each.location) for each in step.graph_breaks if each.location)
    yield from _places([line for line in lines if line], parts)


def _places(locations: Sequence[Location], parts: Contents) -> list[Place]:
    """Place each line on the sides that have that very code there, or else on the last."""
    steps = [pair for subject in parts.subjects.values() for pair in enumerate(sides(subject))]
    last = max((side for side, _ in steps), default=0)
    return [
        Place(side, location)
        for location in locations
        for side in sorted({side for side, step in steps if _holds(step, location)}) or [last]
    ]


def _holds(step: Step, location: Location) -> bool:
    """Say whether a step has this very line, with the same text if that is known."""
    if (text := step.sources.get(location.file, {}).get(location.line)) is not None:
        return text.strip() == location.source
    graphs = filter(None, (step.nodes, step.operations))
    return any(location in nodes.structure.location.values for nodes in graphs)


def _panels(
    parts: Contents,
    findings: Sequence[Finding],
    named: Sequence[Place],
    catalog: Catalog,
    options: Mapping[str, Any],
) -> list[Panel]:
    """Build a panel for each subject, and for as many spare steps as fit. The first is shown."""
    panels: list[Panel] = []

    def add(label: str, subject: Step | Diff, share: float) -> None:
        # A `focus` need not exist in another graph.
        first = panels[0].step if panels else None
        alike = first and sides(subject)[0].nodes.structure == first.nodes.structure
        own = options if alike or not panels else {}
        panels.append(panel(label, subject, catalog, findings, named, share=share, options=own))

    for number, (label, subject) in enumerate(parts.subjects.items()):
        add(label, subject, 1 if number < parts.foremost else _SHARE_OF_OTHERS)
    for step in parts.spare_steps[: MOST_PANELS - len(panels)]:
        nodes = len(step.nodes) + sum(len(shown.step.nodes) for shown in panels if shown.step)
        if nodes > _MOST_NODES or sum(shown.size for shown in [*panels, panels[0]]) > _MOST_PARTS:
            break
        add(step_label(step), step, 1)
    return panels


@cache
def _template() -> jinja2.Template:
    files = jinja2.PackageLoader("graphscope._render", "html")
    environment = jinja2.Environment(
        loader=files,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals |= {
        "version": __version__,
        "static": lambda name: Markup(files.get_source(environment, f"static/{name}")[0]),
    }
    environment.filters |= {
        "blocks": lambda blocks: Markup(blocks_html(blocks)),
        "percent": lambda share: f"{100 * share:.6g}%",
        "svg": svg_address,
        "duration": duration,
        "plural": plural,
        "size": size,
        "spans": spans,
    }
    return environment.get_template("templates/page.html")
