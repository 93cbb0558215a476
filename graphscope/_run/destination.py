"""Where a run's recording goes, and what the user is told about it."""

from __future__ import annotations

import glob
import os
import re
import shlex
import sys
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from graphscope._data.advice import on_command_line
from graphscope._run import console

if TYPE_CHECKING:
    from graphscope._data.recording import Recording
    from graphscope._data.result import Result

_SUFFIX = re.compile(r"(\.trace)?\.\w+$", re.IGNORECASE)
_NO_BACKWARD = "the program ended before it trained, or it trains in a process that is out of reach"


@dataclass
class Destination:
    """The file that one process of `run` writes, and what is printed about it.

    `report` also prints the report to stderr. `json` prints JSON to stdout.

    With a `budget` in bytes, the ways to fit it are printed to stderr last.

    `path` is relative to `folder`, since the program may change folder. A child of the program
    writes a file only if it trains. `rank` is what its launcher calls it.
    """

    path: str
    folder: str
    redact: bool
    report: bool = False
    json: bool = False
    budget: int | None = None
    is_child: bool = False
    rank: int | None = None

    def __post_init__(self) -> None:
        self._name, self._folder = Path(self.path), Path(self.folder)
        named, world = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
        if self.rank is None and named.isdecimal() and world.isdecimal():
            self.rank = int(named)
        self._earlier_files = {} if self.is_child else self._files_of_children()
        self._warned = False

    @property
    def takes_checkpoints(self) -> bool:
        return self._name.suffix.lower() == ".gscope"

    def keep(self, checkpoint: Recording) -> None:
        """Write quietly. A full disk must not stop the program, nor the recording."""
        # `Recording.save` sets Python's random state back, which is wrong beside a running program.
        from graphscope._file import save

        if self.is_child and not checkpoint.steps:
            return
        try:
            save(self._shareable(checkpoint), self._folder / self._name_for(checkpoint))
        except (OSError, ValueError) as error:
            if not self._warned:
                console.say(f"cannot write {self._name} now, and will try again: {error}")
            self._warned = True

    def save(self, recording: Recording) -> bool:
        """Write the file, and say whether all went well."""
        from graphscope._data.check import capture_failed, is_empty

        name, recording = self._name_for(recording), self._shareable(recording)
        failed = capture_failed(recording.incomplete)
        if failed:
            console.say(f"the recording is incomplete: {recording.incomplete}")
        elif not any(step.passes for step in recording.steps):
            if self.is_child:
                return True
            if self._files_of_children().items() - self._earlier_files.items():
                console.say(f"only child processes trained, so {name} is not written")
                return True
            console.say(f"no backward ran: {recording.incomplete or _NO_BACKWARD}")
        # After a failure, an earlier file would pass a check in this run's place.
        if is_empty(recording) and not failed and (self._folder / name).exists():
            console.say(f"nothing was recorded, so {name} is left as it was")
            return True
        try:
            console.save(recording, self._folder / name)
        except (OSError, ValueError) as error:
            console.say(f"error: {error}")
            self._rescue(recording, name)
            return False
        with suppress(OSError, ValueError):  # The program may have closed its streams.
            self._tell(recording, name)
        return True

    def _rescue(self, recording: Recording, name: Path) -> None:
        """Print the report and save to a temporary folder, since the run may have taken hours."""
        with suppress(OSError, ValueError):
            _print_report(recording)
        try:
            path = Path(mkdtemp(prefix="graphscope-"), _SUFFIX.sub(".gscope", name.name))
            console.save(recording, path)
        except (OSError, ValueError) as error:
            console.say(f"a temporary folder would not take it either: {error}")
        else:
            console.say(f"saved {path} instead")

    def _tell(self, recording: Recording, name: Path) -> None:
        """Print whatever was asked for, and where the file is."""
        from graphscope._data.recording import step_count
        from graphscope._data.words import plural

        if self.json and not self.is_child:
            console.print_json(recording)
        elif self.report and name == self._name:
            from graphscope._render.document import Summary

            _print_report(Summary(recording, "`graphscope show FILE --all`"))
        if self.budget is not None and not self.rank:  # The first rank speaks for a job.
            try:
                _print_report(recording.ways_to_fit(self.budget))
            except ValueError as error:
                console.say(str(error))
        steps = step_count(recording)
        counts = f"{plural(steps, 'step')}, {plural(len(recording.findings), 'finding')}"
        advice = f"; see `graphscope show {shlex.quote(str(name))}`"
        console.say(f"saved {name} ({counts}){advice if self.takes_checkpoints else ''}")

    def _shareable(self, recording: Recording) -> Recording:
        from graphscope._file.redact import redacted

        return redacted(recording) if self.redact else recording

    def _name_for(self, recording: Recording) -> Path:
        """Return the name of this process's file, with its rank or its process id.

        A rank is known from the launcher's variables, or else from the process group.
        """
        facts = recording.environment
        rank = facts["rank"] if facts.get("world_size", 1) != 1 else self.rank
        if rank is None and not self.is_child:
            return self._name
        label = f"pid{os.getpid()}" if rank is None else f"rank{rank}"
        return self._name.with_name(_SUFFIX.sub(rf".{label}\g<0>", self._name.name))

    def _files_of_children(self) -> dict[Path, int]:
        """Return the files of ranks and children, each with the time that it was written."""
        pattern = _SUFFIX.sub(r".*[0-9]\g<0>", glob.escape(self._name.name))
        files = (self._folder / self._name).parent.glob(pattern)
        return {file: file.stat().st_mtime_ns for file in files if file.exists()}


@on_command_line()
def _print_report(result: Result) -> None:
    with redirect_stdout(sys.stderr):
        print(f"\n{result}\n")
