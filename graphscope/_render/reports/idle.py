"""An idle penalty: first call, steady state, each pause, and the operations that slow down."""

from collections.abc import Iterator

from graphscope._data.idle import AfterPause, CallTime, IdlePenalty
from graphscope._data.module_paths import as_written
from graphscope._data.words import duration
from graphscope._render.dispatch import reporter
from graphscope._render.document import Block, Note, Paragraph, Table, Verdict
from graphscope._render.reports.cells import ROWS, place_cells
from graphscope._render.reports.timing import setting, timing_phrase


@reporter.register
def _(result: IdlePenalty) -> Iterator[Block]:
    yield Verdict(f"{warm_up_summary(result)} {penalty_summary(result)}")
    yield from map(Paragraph, _where(result))
    yield _times(result)
    yield from _operations(result)
    if any(pause.timing.high == float("inf") for pause in result.pauses):
        yield Note("Some pauses were tried too few times for a verdict. For one, pass repeats=10.")
    if result.device.startswith("cuda"):
        yield Note("Total is the time until the GPU had finished; device is its kernels alone.")
    elif result.device == "cpu":
        yield Note("It ran on the CPU, so all of the time is host time and none is device time.")
    yield from map(Note, result.notes)
    yield Note(setting(result.environment, [result.device]))


def warm_up_summary(result: IdlePenalty) -> str:
    first, steady = duration(result.first_call.seconds), duration(result.steady.seconds)
    return f"The first call takes {first}, and steady state is {steady}."


def penalty_summary(result: IdlePenalty) -> str:
    slower = [pause for pause in result.pauses if pause.timing.verdict == "slower"]
    unsure = [p for p in result.pauses if p.gap and p.timing.verdict == "inconclusive"]
    if not slower and not unsure:
        return f"Pauses of up to {gap_name(result.pauses[-1].gap)} cost nothing measurable."
    worst = max(slower or unsure, key=lambda pause: pause.penalty_seconds)
    return (
        f"After a pause of {gap_name(worst.gap)} a call takes {duration(worst.time.seconds)}: "
        f"{timing_phrase(worst.timing)}."
    )


def gap_name(gap: float) -> str:
    return duration(gap) if gap else "0 s"


def _profiled(result: IdlePenalty) -> AfterPause:
    return next(pause for pause in result.pauses if pause.gap == result.profiled_gap)


def _where(result: IdlePenalty) -> Iterator[str]:
    pause = _profiled(result)
    steady, after = result.steady.device_seconds, pause.time.device_seconds
    if steady is not None and after is not None and pause.timing.verdict == "slower":
        inside = after - steady > pause.penalty_seconds / 2
        yield (
            f"Its kernels take {duration(steady)} back to back and {duration(after)} after a "
            f"pause, so the penalty lies mostly {'inside' if inside else 'outside'} them."
        )


def _times(result: IdlePenalty) -> Table:
    width = {"cpu": 1, "cuda": 3}.get(result.device.partition(":")[0], 2)

    def cells(time: CallTime) -> list[str]:
        return [*map(duration, (time.seconds, time.host_seconds, time.device_seconds))][:width]

    rows = [
        ["first call", *cells(result.first_call), ""],
        ["steady state", *cells(result.steady), ""],
    ]
    rows += [
        [f"after {gap_name(pause.gap)}", *cells(pause.time), timing_phrase(pause.timing)]
        for pause in result.pauses
    ]
    header = ["", *("total", "host", "device")[:width], "against the call before the pause"]
    return Table("Time of one call", header, rows, f"l{'r' * width}l")


def _operations(result: IdlePenalty) -> Iterator[Block]:
    pause = _profiled(result)
    slower = [operation for operation in result.operations if operation.delta > 0]
    if pause.timing.verdict in ("same", "faster") or not pause.gap or not slower:
        return
    yield Table(
        f"Operations that are slower after {gap_name(pause.gap)}, as the profiler times them",
        ["extra time", "back to back", "after the pause", "op", "module", "line", "source"],
        [
            [
                f"+{duration(operation.delta)}",
                duration(operation.steady_seconds),
                duration(operation.after_pause_seconds),
                operation.op,
                as_written(operation.module or ""),
                *place_cells(operation.location),
            ]
            for operation in slower[:ROWS]
        ],
        "rrrlllc",
    )
    if sum(operation.delta for operation in slower) < pause.penalty_seconds / 5:
        yield Paragraph("These explain little of the penalty, so look at the Python code too.")
