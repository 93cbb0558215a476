"""Rules, which turn a recording into findings without torch.

A rule is one file here, and one entry in `KINDS`. The file has the name of its kind, lists what it
needs of a recording in `NEEDS`, and defines `find(recording)`.
"""

from collections.abc import Iterable
from dataclasses import replace

from graphscope._data.finding import SEVERITIES, Finding
from graphscope._data.recording import Recording
from graphscope._findings.rules import RULES


def findings(recording: Recording) -> list[Finding]:
    """Apply every rule."""
    return distinct(finding for rule in RULES.values() for finding in rule.find(recording))


def distinct(found: Iterable[Finding]) -> list[Finding]:
    """Keep one finding for each cause, most serious first."""
    by_cause: dict[object, Finding] = {}
    for finding in sorted(found, key=lambda finding: SEVERITIES.index(finding.severity)):
        by_cause.setdefault((finding.kind, finding.locations[:1], finding.parameters), finding)
    return _joined(by_cause.values())


def _joined(found: Iterable[Finding]) -> list[Finding]:
    """Make one finding of those that read the same, with the parameters of them all."""
    by_text: dict[object, Finding] = {}
    for finding in found:
        text = finding.kind, finding.message, finding.locations, finding.explanation
        first = by_text.setdefault(text, finding)
        known = set(first.parameters)
        if more := tuple(name for name in finding.parameters if name not in known):
            by_text[text] = replace(first, parameters=first.parameters + more)
    return list(by_text.values())
