"""`diff()`: turns whatever the user has at hand into two steps, and compares them."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from graphscope._data.divergence import Divergence
from graphscope._data.edits import Diff
from graphscope._data.ranks import doubt_about_ranks
from graphscope._data.recording import Recording, main_step
from graphscope._data.side_names import own_names
from graphscope._data.step import Step
from graphscope._data.words import checked_names
from graphscope._diff import diff_steps
from graphscope._diff.value_edits import with_divergence
from graphscope._diff.variants import repeats
from graphscope._values import TwoRuns, has_values

_DOT_SUFFIXES = (".gv", ".dot")


class Side(NamedTuple):
    """The step that an argument of `diff` stands for, and where that came from."""

    step: Step
    drawn: bool = False
    """Whether it comes from a torchviz drawing, which leaves much out."""
    recording: Recording | None = None
    """The one that it stands for."""

    @property
    def run(self) -> Sequence[Step]:
        """The steps of its recording, if it has one."""
        return self.recording.steps if self.recording else ()


def diff(a: Any, b: Any, *, names: Sequence[str] | None = None) -> Diff:
    """Find what changed from the graph of `a` to the graph of `b`.

        with gs.record(model) as before:
            model(batch).backward()
        with gs.record(variant) as after:
            variant(batch).backward()

        print(gs.diff(before, after))

    Each side is a step, a recording (its last step that ran backward, else its last), a tensor
    with a history, the path of a saved recording, or a torchviz graph or its .gv or .dot file.
    `names` says what the report calls the two sides. If both were recorded with `values=True`,
    the report begins with where their numbers part.
    """
    names = own_names(a, b) if names is None else checked_names(names)
    before, after = side(a, "first"), side(b, "second")
    found = diff_steps(before.step, after.step, names=names, loose=before.drawn or after.drawn)
    if divergence := _values_compared(before, after, names):
        found = with_divergence(found, divergence)
    return replace(
        found,
        repeats=(repeats(before.step, before.run), repeats(after.step, after.run)),
        doubt=doubt_about_ranks((before.recording, after.recording), names),
    )


def _values_compared(before: Side, after: Side, names: tuple[str, str]) -> Divergence | None:
    """Compare two whole recordings, or two steps that have the same index or the same weights."""
    if before.recording and after.recording:
        a, b, is_meant = before.recording, after.recording, True
    else:
        a, b = Recording([before.step]), Recording([after.step])
        is_meant = before.step.index == after.step.index
    if not (has_values(a) and has_values(b)):
        return None
    runs = TwoRuns(a, b, names)
    return runs.divergence if is_meant or runs.start_alike else None


def side(source: Any, position: str) -> Side:
    """Find the step that an argument stands for. `position` names the argument in an error."""
    if isinstance(source, Step):
        return Side(source)
    if isinstance(source, Recording):
        return Side(main_step(source), recording=source)
    if isinstance(source, str | os.PathLike):
        return _read(Path(source))
    if _is_instance(source, "graphviz", "Digraph") or _is_instance(source, "graphviz", "Source"):
        from graphscope._interop.gv import read_gv

        return Side(read_gv(source), drawn=True)
    if _holds_tensors(source):
        from graphscope._capture import snapshot

        return Side(snapshot(source))
    raise TypeError(
        "diff() takes steps, recordings, tensors, torchviz graphs or paths of saved recordings, "
        f"but its {position} argument is of type {type(source).__name__}.{_advice(source)}"
    )


def _advice(source: object) -> str:
    if _is_instance(source, "torch.nn", "Module"):
        return " Run the model inside `with gs.record(model) as rec:` and pass `rec`."
    if hasattr(source, "next_functions"):
        return " Pass the tensor, not its grad_fn."
    if callable(source):
        return " To run two functions and compare them, use gs.compare()."
    if isinstance(source, float):
        return " Pass the loss itself, not loss.item()."
    if isinstance(source, list) and any(isinstance(item, Step) for item in source):
        return " Pass one step, such as rec.steps[-1]."
    if _is_instance(source, "networkx", "Graph"):
        return " Pass the step, not its graph."
    return ""


def _read(path: Path) -> Side:
    path = path.expanduser()
    # Graphviz's `render("graph")` leaves the DOT source in a file without a suffix.
    if path.suffix.lower() in _DOT_SUFFIXES or (not path.suffix and _is_text(path)):
        from graphscope._interop.gv import read_gv

        return Side(read_gv(path), drawn=True)
    from graphscope._ranks.job import load

    recording = load(path)
    return Side(main_step(recording), recording=recording)


def _is_text(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"\0" not in file.read(64)


def _holds_tensors(source: object) -> bool:
    if isinstance(source, dict):
        source = list(source.values())
    items = source if isinstance(source, list | tuple) else [source]
    return any(_is_instance(item, "torch", "Tensor") for item in items)


def _is_instance(value: object, module: str, name: str) -> bool:
    """Test a type without importing its module, which a value of that type would have loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
