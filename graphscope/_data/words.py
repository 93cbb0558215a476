"""Numbers and names as reports spell them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

# It loads numpy, which `graphscope run` must not do before the program has set its threads.
if TYPE_CHECKING:
    from graphscope._data.structure import Shapes

UNKNOWN = "?"
# Control characters, direction overrides, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def duration(seconds: float | None) -> str:
    """Spell seconds to three significant digits: "1.25 ms"."""
    return _scaled(seconds, ((1e-6, "µs"), (1e-3, "ms"), (1, "s")))


def size(count: float | None) -> str:
    """Spell bytes in decimal units: "16.8 MB"."""
    return _scaled(count, ((1, "B"), (1e3, "kB"), (1e6, "MB"), (1e9, "GB"), (1e12, "TB")))


def signed(spell: Callable[[float], str], change: float) -> str:
    """Spell a change with its sign: "+1.25 ms"."""
    return ("−" if change < 0 else "+") + spell(abs(change))


def share(part: float | None, whole: float | None) -> str:
    return f"{part / whole:.0%}" if part is not None and whole else UNKNOWN


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """Spell a count with its noun: "1 node", "2,048 nodes"."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def listing(items: Sequence[str], most: int = 4) -> str:
    """Join items for a sentence: "a, b and c", or "a, b, c and 9 more"."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def at_most(lines: Sequence[str], most: int) -> list[str]:
    """Keep the first lines of a list, and count the rest in a last one."""
    return [*lines[:most], *[f"… and {len(lines) - most:,} more"] * (len(lines) > most)]


def spans(numbers: Iterable[int], most: int = 6) -> str:
    """Spell numbers with their runs joined: "0 and 3–99"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return listing([str(a) if a == b else f"{a}–{b}" for a, b in runs], most)


def dimensions(shapes: Shapes | None) -> str:
    """Spell shapes as "4×64, scalar"."""
    if shapes is None:
        return UNKNOWN
    return ", ".join(UNKNOWN if s is None else "×".join(map(str, s)) or "scalar" for s in shapes)


def module_name(path: str | None) -> str:
    return "(no module)" if path is None else path or "(model)"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def printable(text: str) -> str:
    """Spell out whatever in the user's text a terminal or parser would act on: "\\x1b"."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def checked_names(names: Sequence[str]) -> tuple[str, str]:
    match names:
        case [str(first), str(second)]:
            return first, second
    raise ValueError(f'names takes two strings, such as ("before", "after"), not {names!r}')


def _scaled(value: float | None, units: Sequence[tuple[float, str]]) -> str:
    if value is None or value != value:
        return UNKNOWN
    scale, unit = next((u for u in reversed(units) if abs(value) >= 0.9995 * u[0]), units[0])
    scaled = value / scale
    return f"{scaled:,.0f} {unit}" if abs(scaled) >= 100 else f"{scaled:.3g} {unit}"
