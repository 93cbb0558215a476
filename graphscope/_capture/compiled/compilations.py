"""Graph breaks and recompilations, from the lists that Dynamo keeps anyway.

Those lists say nothing of steps. A break belongs to the step that compiled it, and to each step in
which a region ran up to it or from it.
"""

import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

from graphscope._capture.compiled.regions import CHANGED, is_rewritten, running_graph
from graphscope._capture.events import Context, Pass, Probe
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_private import AutogradNode
from graphscope._data.facts import Fact, Recompilation
from graphscope._data.location import Location
from graphscope._data.step import GraphBreak, Step, with_notes

_MOST_RECOMPILATIONS = 256
_LIMIT = "Dynamo recompile limit exceeded"
_TERSE = {
    "generic_jump": "Data-dependent branching",
    "step_unsupported": "Torch cannot resume inside a statement after this line, such as a `try`",
}
_UNWATCHED = (
    "Code that a graph break leaves eager has the line of the compiled call. Cuts were not checked "
    "there, so one shows as an unused parameter."
)
_UNREADABLE = "This version of torch does not show graph breaks and recompilations."

_Breaks = dict[Location | None, GraphBreak]


class _Seen(_Breaks):
    """A step's breaks. Torch meets one again in each function on the way to it."""


class Compilations(Probe):
    gives = "graph breaks and recompilations"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._latest: dict[str, object] = {}
        """The last entry that was read of each list."""
        self._at_line: dict[tuple[str, int], GraphBreak] = {}
        """By the line at which a compiled function stops for it."""
        self._in_function: dict[tuple[str, int], GraphBreak] = {}
        """By the first line of a function that runs eagerly because of it."""
        self._functions: dict[str, tuple[str, Location | None]] = {}
        self._recompilations: list[Recompilation] = []
        self._coming: _Breaks = {}
        self._draft: StepDraft | None = None
        self._index, self._is_readable = 0, True

    def resume(self) -> None:
        self._read(is_ours=False)

    def pause(self) -> None:
        self._read()
        self._hand_over()

    def step_began(self, draft: StepDraft | None) -> None:
        self._draft = draft

    def compiled_call_began(self, code: CodeType) -> None:
        self._read()
        self._note(self._in_function.get((code.co_filename, code.co_firstlineno)))

    def region_began(self, node: AutogradNode) -> None:
        self._read()
        with self._reading():
            graph, start = running_graph()
            frame: FrameType | None = start
            while frame is not None and (self._at_line or self._in_function):
                code = frame.f_code
                if is_rewritten(code):
                    self._note(self._at_line.get((code.co_filename, frame.f_lineno)))
                else:
                    self._note(self._in_function.get((code.co_filename, code.co_firstlineno)))
                frame = frame.f_back
            if (reason := graph.compile_subgraph_reason).graph_break and reason.user_stack:
                self._note(self._break(reason))

    def before_pass(self, run: Pass) -> None:
        self._read()
        self._hand_over()

    def step_ended(self, index: int) -> None:
        self._read()
        self._hand_over()
        self._index = index + 1

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        if _Seen in draft.kept:
            breaks = tuple(draft.of(_Seen).values())
            step = with_notes(replace(step, graph_breaks=breaks), _UNWATCHED)
        return step if self._is_readable else with_notes(step, _UNREADABLE)

    def facts(self) -> Iterable[Fact]:
        return self._recompilations

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except CHANGED:
            self._is_readable = False

    def _read(self, *, is_ours: bool = True) -> None:
        """Take in Dynamo's new entries. `is_ours` is false for those made while not recording."""
        # It may be half imported, if this is a thread beside the one that imports it.
        if not hasattr(sys.modules.get("torch._dynamo"), "reset"):
            return
        with self._reading():
            dynamo = sys.modules["torch._dynamo.utils"]
            for reason in self._new("breaks", dynamo.graph_break_reasons):
                if reason.user_stack:
                    stop, found = reason.user_stack[0], self._break(reason)
                    self._at_line[stop.filename, stop.lineno] = found
                    self._note(found if is_ours else None)
            for metrics in self._new("compilations", dynamo.get_compilation_metrics()):
                self._add_compilation(metrics, is_ours)

    def _new(self, name: str, entries: Sequence[Any]) -> Sequence[Any]:
        """Return the entries of one of Dynamo's lists that were added since the last look."""
        first, latest = len(entries), self._latest.get(name)
        while first and entries[first - 1] is not latest:
            first -= 1
        self._latest[name] = entries[-1] if entries else None
        return entries[first:]

    def _add_compilation(self, metrics: Any, is_ours: bool) -> None:
        function, lines = str(metrics.compile_id).rpartition("/")[0], self.context.lines
        start = metrics.co_filename, metrics.co_firstlineno
        if metrics.co_name:
            name = re.sub(r"^torch_dynamo_resume_in_(.*)_at_\d+$", r"\1", metrics.co_name)
            self._functions[function] = name, lines.traced([start], None)
        if metrics.fail_type == "Unsupported" and metrics.fail_user_frame_filename:
            stop = metrics.fail_user_frame_filename, metrics.fail_user_frame_lineno
            found = GraphBreak(lines.traced([stop], None), _reason(metrics.fail_reason))
            self._in_function[start] = found
            self._note(found if is_ours else None)
        elif not metrics.fail_type and (earlier := self._in_function.pop(start, None)):
            self._coming.pop(earlier.location, None)  # The lists outlast `torch.compiler.reset()`.
        if (
            is_ours
            and metrics.recompile_reason
            and len(self._recompilations) < _MOST_RECOMPILATIONS
        ):
            name, location = self._functions.get(function, ("a function", None))
            gave_up = str(metrics.fail_reason).startswith(_LIMIT)
            cause, seconds = _cause(metrics.recompile_reason), (metrics.duration_us or 0) / 1e6
            fact = Recompilation(self._index, name, location, cause, seconds, gave_up)
            self._recompilations.append(fact)

    def _break(self, reason: Any) -> GraphBreak:
        frames = [(frame.filename, frame.lineno) for frame in reversed(reason.user_stack)]
        return GraphBreak(self.context.lines.traced(frames, None), _reason(reason.reason))

    def _note(self, found: GraphBreak | None) -> None:
        if found:
            self._coming.setdefault(found.location, found)

    def _hand_over(self) -> None:
        """Give the breaks seen so far to the current step."""
        if self._draft and self._coming:
            seen = self._draft.of(_Seen)
            seen |= self._coming | seen
        self._coming = {}


def _reason(message: str) -> str:
    """Shorten a break's message to torch's headline and the name that it is about."""
    headline, _, rest = message.strip().partition("\n")
    headline = _TERSE.get(headline.partition(" ")[0], headline).rstrip(".")
    subject = re.match(r"\s*Explanation: [^`\n(]*(`[^`\n]+`)", rest)
    if subject and not set(headline) & set("`("):
        headline += f" ({subject[1]})"
    return textwrap.shorten(headline, 140, placeholder="…") + "."


def _cause(message: str) -> str:
    """Shorten a recompilation's message to the guard that failed."""
    guard = re.sub(r"^\S*\d+/\d+: ", "", message.strip().partition("\n")[0])
    if guard.startswith("___check_torch_function_mode_stack"):
        return "the function modes changed, as they do when a recording begins or ends"
    return textwrap.shorten(re.split(r"\s\s+#", guard)[0], 160, placeholder="…")
