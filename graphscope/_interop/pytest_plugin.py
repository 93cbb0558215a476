"""The `graph_snapshot` fixture and `--graphscope-update`.

Pytest loads this file in every run of every project, so it imports the rest only on first use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from graphscope._interop.graph_snapshot import GraphSnapshot

_WRITTEN = "graphscope_wrote"


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--graphscope-update`."""
    parser.getgroup("graphscope").addoption(
        "--graphscope-update",
        action="store_true",
        help="write the graph snapshots that are missing or differ, instead of failing",
    )


@pytest.fixture
def graph_snapshot(request: pytest.FixtureRequest) -> GraphSnapshot:
    """Call `graph_snapshot(rec)` or `graph_snapshot(loss)` to compare a graph with a stored one."""
    from graphscope._interop.graph_snapshot import GraphSnapshot

    test = request.node
    return GraphSnapshot(
        folder=test.path.parent / "graph_snapshots" / test.path.stem,
        test=".".join(part.name for part in test.listchain() if _is_inside_file(part)),
        update=request.config.getoption("--graphscope-update"),
        # A report's properties reach the summary from xdist's workers too.
        on_write=lambda path: test.user_properties.append((_WRITTEN, str(path))),
    )


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    """List the snapshots that were written."""
    if not config.getoption("--graphscope-update"):
        return
    written = {
        path
        for reports in terminalreporter.stats.values()
        for report in reports
        for key, path in getattr(report, "user_properties", ())
        if key == _WRITTEN
    }
    terminalreporter.section(f"graph snapshots written: {len(written)}", sep="-")
    for path in sorted(written):
        terminalreporter.line(path)


def _is_inside_file(node: object) -> bool:
    return isinstance(node, pytest.Class | pytest.Item)
