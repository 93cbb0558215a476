"""A finding on its own, and a check of a recording's findings."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from graphscope._data.check import Check, Seen, ShortenedEpochs
from graphscope._data.finding import Finding
from graphscope._data.words import listing, plural
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Note, Paragraph, Verdict


@reporter.register
def _(finding: Finding) -> Iterator[Block]:
    yield finding


@reporter.register
def _(check: Check) -> Iterator[Block]:
    yield Verdict(f"{_seen(check.seen)} {_outcome(check)}".strip())
    if check.incomplete and check.failed:
        yield Paragraph(f"There may be more, since {check.incomplete}.")
    if check.exception:
        yield Paragraph(check.exception)
    if check.changed_files:
        files = listing(check.changed_files)
        yield Paragraph(f"These files changed although they were guarded: {files}.")
    yield from map(Paragraph, check.notes)
    yield from check.findings
    yield from map(Note, map(_shortened, check.seen.shortened))
    # The verdict on an incomplete check already says that its silence proves nothing.
    for reason in () if check.incomplete else dict.fromkeys(check.unchecked.values()):
        kinds = [kind for kind, why in check.unchecked.items() if why == reason]
        yield Note(f"Not checked, because {reason}: {', '.join(kinds)}.")
    if check.steps:
        yield Note(f"This check rests on {plural(check.steps, 'step')} that it followed in depth.")


def _outcome(check: Check) -> str:
    found = by_severity(check.findings)
    ignored = f" ({check.ignored:,} ignored)" if check.ignored else ""
    if check.passed or check.failed:
        return f"{'Passed' if check.passed else 'Failed'}: {found or 'no findings'}{ignored}."
    so_far = f" So far: {found or 'no findings'}{ignored}." if found or ignored else ""
    return f"Cannot tell: {check.incomplete}.{so_far} {check.advice or ''}"


def _seen(seen: Seen) -> str:
    """Say how far the run went, what became of its loss, and what did not learn."""
    if not seen.iterations:
        return ""
    parts = [plural(seen.iterations, "iteration")]
    if seen.epochs:
        parts.append(plural(seen.epochs, "epoch"))
    if seen.evaluations is not None:
        parts.append(
            plural(seen.evaluations, "evaluation") if seen.evaluations else "no evaluation"
        )
    text = f"Saw {listing(parts)}{f' in {seen.processes:,} processes' * (seen.processes > 1)}."
    if seen.loss is not None:
        first, last = (f"{x:.3g}" if math.isfinite(x) else "no finite value" for x in seen.loss)
        text += f" The loss {'stayed at' if first == last else f'went from {first} to'} {last}."
    if seen.untrained:
        text += f" No weight changed in {listing([f'`{part}`' for part in seen.untrained])}."
    return text


def _shortened(epochs: ShortenedEpochs) -> str:
    place = f" at {epochs.location}" if epochs.location else ""
    whole = f" of {epochs.length:,}" if epochs.length else ""
    return (
        f"The loader{place} would not have ended in time, so its epochs were shortened: the first "
        f"to {epochs.batches:,}{whole} batches."
    )


def by_severity(findings: Iterable[Finding]) -> str:
    """Such as "1 error and 2 notes"; empty if there are none."""
    counts = Counter(finding.severity for finding in findings)
    return listing([plural(count, severity) for severity, count in counts.items()])
