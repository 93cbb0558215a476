"""A timing's verdict in words, and how far to trust it."""

import math
from collections.abc import Iterator, Mapping, Sequence

from graphscope._data.timing import Timing
from graphscope._data.words import duration, plural

_STALL = 3
"""A round that takes this many times the typical time has stalled."""
_MANY_STALLS = 5
_LONGEST_ADVICE = 600


def timing_phrase(timing: Timing) -> str:
    """Word a verdict to follow "B is": "4.4× slower (4.1–4.8)", "the same within 2%"."""
    ratio, low, high = timing.ratio, timing.low, timing.high
    if ratio is None or low is None or high is None:
        return "not timed"
    if timing.verdict == "slower":
        return f"{factor(ratio)}× slower ({factor(low)}–{factor(high)})"
    if timing.verdict == "faster":
        return f"{factor(1 / ratio)}× faster ({factor(1 / high)}–{factor(1 / low)})"
    if timing.verdict == "same":
        return f"the same within {max(1, math.ceil(100 * max(high - 1, 1 - low)))}%"
    if math.isinf(high):
        return f"inconclusive ({factor(ratio)}× in only {plural(timing.rounds, 'round')})"
    return f"inconclusive ({factor(ratio)}×, between {factor(low)} and {factor(high)})"


def factor(ratio: float) -> str:
    """Spell a ratio with no more digits than timings support: "1.08", "4.4", "37"."""
    if ratio < 0.1:
        return f"{ratio:.2g}"
    return f"{ratio:.2f}" if ratio < 2 else f"{ratio:.1f}" if ratio < 20 else f"{ratio:,.0f}"


def budget_advice(timing: Timing, option: str = "seconds=", about: str = "") -> Iterator[str]:
    """Say what budget a verdict would need, unless nobody would wait that long."""
    if timing.seconds_needed is None:
        return
    problem = "There were too few rounds" if timing.high == math.inf else "The times are too noisy"
    problem += f" for a verdict{about and f' on {about}'}"
    if (needed := math.ceil(timing.seconds_needed)) <= _LONGEST_ADVICE:
        yield f"{problem}. It needs about {needed:,} s: pass {option}{needed}."
    else:
        yield f"{problem}, and ten minutes would not be enough. Go by the figures as they are."


def stall_warnings(timing: Timing, names: tuple[str, str]) -> Iterator[str]:
    """Warn of a side that is slow only now and then, which a verdict by minima hides."""
    stalls = [
        [time for time in times if usual and time > _STALL * usual]
        for times, usual in zip(timing.samples, timing.seconds, strict=True)
    ]
    for name, own, other in zip(names, stalls, stalls[::-1], strict=True):
        if len(own) >= _MANY_STALLS * (len(other) + 1):
            yield (
                f"{name} stalled in {len(own):,} of {plural(timing.rounds, 'round')}, for up to "
                f"{duration(max(own))}. The verdicts leave stalls out, so compare the means too."
            )


def setting(facts: Mapping[str, str | int], devices: Sequence[str]) -> str:
    """Say where times were taken, for someone who reads them in a forum."""
    gpu = facts.get("gpu")
    named = (f"{d} ({gpu})" if gpu and d.startswith("cuda") else d for d in dict.fromkeys(devices))
    versions = [
        f"{name} {facts[name]}" for name in ("torch", "python", "graphscope") if name in facts
    ]
    threads = [plural(int(facts["threads"]), "thread")] if "threads" in facts else []
    parts = [" and ".join(named), *threads, *versions, facts.get("platform")]
    return f"Measured on {', '.join(str(part) for part in parts if part)}."
