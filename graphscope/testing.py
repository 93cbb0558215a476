"""Assertions about autograd graphs, for your own tests under any test runner."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from graphscope._data.edits import has_no_graph
from graphscope._data.finding import SEVERITIES, Finding, Severity
from graphscope._data.ignoring import Silencer
from graphscope._data.recording import Recording, why_incomplete
from graphscope._data.words import plural
from graphscope._interop.assertion_text import edits_text, failure_text
from graphscope._interop.diff import diff
from graphscope._interop.divergence import divergence

__all__ = ["assert_no_findings", "assert_same_graph", "assert_same_values"]

_NO_GRAPH = "holds no graph. Run forward and backward inside its `with` block."


def assert_same_graph(a: Any, b: Any, *, names: Sequence[str] | None = None) -> None:
    """Fail, with the minimal diff, unless the two graphs are identical.

        assert_same_graph(reference(batch), refactored(batch))

    It takes what `gs.diff` takes. Lines, module paths, parameter names and times never count.
    Two sides in which nothing was recorded fail too: they prove nothing.
    """
    __tracebackhide__ = True
    result = diff(a, b, names=names)
    if not result.identical:
        raise AssertionError(edits_text(result))
    if result.doubt:
        raise AssertionError(f"Cannot tell whether the graphs are the same: {result.doubt}.")
    if has_no_graph(result):
        raise AssertionError(f"There is nothing to compare: each side {_NO_GRAPH}")


def assert_same_values(a: Any, b: Any, *, names: Sequence[str] | None = None) -> None:
    """Fail, with the first line that differs, unless two runs agree but for rounding.

        assert_same_values(lambda: train(reference), lambda: train(ported))

    It takes what `gs.divergence` takes. It also fails if it cannot tell.
    """
    __tracebackhide__ = True
    result = divergence(a, b, names=names)
    if result.found is not False:
        raise AssertionError(str(result))


def assert_no_findings(
    recording: Any, *, severity: Severity = "warning", ignore: str | Iterable[str] = ()
) -> None:
    """Fail, with each finding and its fix, if the recording has a warning or an error.

        with gs.record(model) as rec:
            train(model, steps=3)
        assert_no_findings(rec)

    A recording that is incomplete, or in which nothing ran, fails too: it proves nothing.

    Args:
        recording: a recording, the path of a saved one, or a comparison.
        severity: the mildest severity that fails: "error", "warning" or "note".
        ignore: findings to allow, by kind ("slow_backward"), file or "file:line".
    """
    __tracebackhide__ = True
    if severity not in SEVERITIES:
        raise ValueError(f'severity must be "error", "warning" or "note", not {severity!r}')
    failing = SEVERITIES[: SEVERITIES.index(severity) + 1]
    silence, result = Silencer(ignore), _loaded(recording)
    if found := [finding for finding in silence(_findings(result)) if finding.severity in failing]:
        raise AssertionError(failure_text(f"{plural(len(found), 'finding')}:", found))
    if isinstance(result, Recording) and (gap := _gap(result)):
        raise AssertionError(f"The recording cannot show that there are no findings: {gap}")


def _loaded(source: object) -> object:
    if not isinstance(source, str | os.PathLike):
        return source
    from graphscope._ranks.job import load

    return load(source)


def _findings(result: object) -> Iterable[Finding]:
    findings: Iterable[Finding] | None = getattr(result, "findings", None)
    if findings is None:
        raise TypeError(
            "assert_no_findings() takes a recording, the path of one, or a comparison, not "
            f"{type(result).__name__}. Run the step in `with gs.record() as rec:` and pass `rec`."
        )
    return findings


def _gap(recording: Recording) -> str | None:
    if reason := why_incomplete(recording):
        return f"it is incomplete ({reason})."
    if not any(step.nodes or step.passes for step in recording.steps):
        return f"it {_NO_GRAPH}"
    return None
