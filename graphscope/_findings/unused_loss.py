"""unused_loss: a loss is computed with its graph, and no backward pass ever goes through it."""

from collections.abc import Iterator

from graphscope._data.facts import Parameter
from graphscope._data.finding import Finding
from graphscope._data.recording import Recording
from graphscope._data.training import Losses, union
from graphscope._findings.histories import Histories, histories
from graphscope._findings.needs import FORWARD
from graphscope._findings.phrases import names, places, subject

NEEDS = (FORWARD,)

# Fewer may be a trial run of the model, or a look at one batch.
_FEWEST_DROPPED = 3
_ADD = "add it to the loss that you call backward() on."


def find(recording: Recording) -> Iterator[Finding]:
    run = histories(recording)
    lines = [line for line in recording.facts.of(Losses) if line.dropped >= _FEWEST_DROPPED]
    never = [line for line in lines if not line.backpropagated]
    if not run.log.has_trained:
        yield from _without_backward(run, never)
        return
    starving = [line for line in never if line.idle_rows and line.idle_passes >= _FEWEST_DROPPED]
    if starving:
        yield _idle_rows(run, starving)
    for line in lines:
        parameters = run.log.among(line.parameters & run.meant_to_learn)
        # A weight that the loss alone would train is for `unused_parameter` to name.
        if not parameters or line in starving or line.parameters & run.stepped & ~run.log.reached:
            continue
        if line.passed_over >= max(line.backpropagated, _FEWEST_DROPPED):
            yield _passed_over(run, line, parameters)
        # Only the code can tell that an unread value is not for a log that is written now and then.
        elif line in never and line.unread == line.dropped and line.is_discarded:
            yield _thrown_away(line, parameters)


def _without_backward(run: Histories, lines: list[Losses]) -> Iterator[Finding]:
    held = [(line, holder) for line in lines if (holder := run.holder(line.parameters))]
    for line, optimizer in held[-1:]:  # The last is the total.
        parameters = run.log.among(line.parameters)
        yield Finding(
            "unused_loss",
            "warning",
            f"the loss is never backpropagated, so nothing trains {subject(parameters)}",
            "call backward() on it, and then the optimizer's step().",
            places(line.location, optimizer.stepped_at, optimizer.built_at),
            f"It was computed at least {line.dropped:,} times in training mode, with its graph, "
            "and backward never ran.",
            names(parameters),
        )


def _idle_rows(run: Histories, lines: list[Losses]) -> Finding:
    parameters = run.log.among(union(line.idle_rows for line in lines))
    return Finding(
        "unused_loss",
        "warning",
        f"some rows of {subject(parameters)} feed only a loss that is never backpropagated",
        f"{_ADD} If its turn comes later, record more steps.",
        places(lines[-1].reassigned_at, *(line.location for line in reversed(lines))),
        f"Their gradient was zero in all {lines[-1].idle_passes:,} passes that were measured, so "
        "those outputs learn nothing.",
        names(parameters),
        lines[-1].step,
    )


def _thrown_away(line: Losses, parameters: list[Parameter]) -> Finding:
    again = f" Its variable is assigned again at {line.reassigned_at}."
    return Finding(
        "unused_loss",
        "warning",
        f"a loss is computed from {subject(parameters)}, and then thrown away",
        f"{_ADD} Otherwise remove the line.",
        places(line.location, line.reassigned_at, *line.location.callers),
        f"All {line.dropped:,} times that were seen, it was neither backpropagated nor read."
        + again * bool(line.reassigned_at),
        names(parameters),
        line.step,
    )


def _passed_over(run: Histories, line: Losses, parameters: list[Parameter]) -> Finding:
    passes = [event.location for event in run.of_kind("backward")]
    return Finding(
        "unused_loss",
        "warning" if 2 * line.unread >= line.passed_over else "note",
        "of the losses that one line makes between backward passes, only some train",
        "call backward() on each of them, or on their sum. If the rest are only for a log, "
        "compute those under torch.no_grad().",
        places(line.location, *passes[-1:]),
        f"In the steps that were watched, {line.backpropagated:,} were backpropagated, and "
        f"{line.passed_over:,} were dropped with their graphs.",
        names(parameters),
        line.step,
    )
