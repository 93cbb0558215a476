"""Starts a program for a trial, hears from its processes, and ends them all."""

from __future__ import annotations

import hmac
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from graphscope._run import keeper
from graphscope._run.files.guard import FileGuard
from graphscope._run.link import LOOPBACK, connection_over, unpickled
from graphscope._run.orders import Orders
from graphscope._run.program import Program
from graphscope._run.termination import reason_for

POLL_SECONDS = 0.1
# On a busy machine, a process may take this long to answer a signal.
_STACK_SECONDS = 10
_TAIL_LINES, _TAIL_BYTES = 20, 8000
# Ctrl-C is for the command, which then ends the program. Windows has groups in place of sessions.
_APART: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


@dataclass(frozen=True)
class Version:
    """A program, and how to start it. `tree` is its checkout, if it is a revision."""

    name: str
    python: str
    program: Program
    folder: Path
    tree: Path | None = None
    working_tree: Path | None = None
    may_write: bool = False
    """Whether its writes reach the user's files."""


class Launch:
    """One start of a program. It runs at once, and until `close`.

    Its output goes to the file descriptor `shown_on`, or is kept for `last_lines` if that is None.
    """

    def __init__(self, version: Version, orders: Orders, shown_on: int | None = None) -> None:
        self.version, self.orders = version, orders
        self.changed_files: list[Path] = []
        """After `close`, the user's files that changed although they were guarded."""
        self._keeps_output = shown_on is None
        self._key = secrets.token_hex(16)
        self._strangers: list[Connection] = []
        self._members: list[Connection] = []
        with ExitStack() as cleanup:
            self._server = cleanup.enter_context(socket.create_server((LOOPBACK, 0)))
            self._output = cleanup.enter_context(TemporaryFile())
            cleanup.callback(self._hang_up)
            command, environment = self._command(orders)
            if not version.may_write:
                # A revision's tree links to the user's untracked files, so we watch theirs.
                guard = cleanup.enter_context(FileGuard(folder=version.working_tree))
                cleanup.callback(lambda: self.changed_files.extend(guard.changed()))
                command, environment = guard.command(command), guard.environment(environment)
            self._start(command, environment, shown_on, cleanup)
            self.close = cleanup.pop_all().close

    def __enter__(self) -> Launch:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def exit_code(self) -> int | None:
        """That of the process that was started, or None while it runs."""
        return self._process.poll()

    @property
    def failure(self) -> str | None:
        """How the program ended, if it has ended badly."""
        if (code := self.exit_code) is not None and code < 0:
            return reason_for(-code)
        return f"the program exited with code {code}" if code else None

    def messages(self) -> Iterator[tuple[Connection, Any]]:
        """Wait a moment, and yield what has come. The message None says that its sender is gone."""
        # On Windows, `multiprocessing.connection.wait` raises for a socket that listens.
        watched: list[Any] = [self._server, *self._strangers, *self._members]
        for ready in select.select(watched, [], [], POLL_SECONDS)[0]:
            if not isinstance(ready, Connection):
                self._strangers.append(connection_over(self._server.accept()[0]))
            elif ready in self._strangers:
                self._admit(ready)
            else:
                try:
                    data = ready.recv_bytes()
                except (EOFError, OSError):
                    self._members.remove(ready)
                    yield ready, None
                else:
                    yield ready, unpickled(data)

    def answer(self, member: Connection, message: object) -> None:
        with suppress(OSError):  # It has died, which `messages` will tell.
            member.send(message)

    def show_stack(self) -> None:
        """Have the first process print where it stands.

        Programs ignore this signal. On SIGUSR1, Lightning would send its SLURM job back to wait.
        """
        if sys.platform == "win32":
            return
        before, deadline = self._output_bytes(), time.monotonic() + _STACK_SECONDS
        self._process.send_signal(signal.SIGURG)
        while self._keeps_output and self._output_bytes() == before and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        time.sleep(POLL_SECONDS)  # The stack comes in many small writes.

    def last_lines(self) -> list[str]:
        """Return the end of the output that was kept."""
        start = max(self._output_bytes() - _TAIL_BYTES, 0)
        tail = os.pread(self._output.fileno(), _TAIL_BYTES, start)
        text = tail.decode(errors="replace")
        if (tree := self.version.tree) is not None:
            text = text.replace(f"{tree}{os.sep}", "")
        return text.strip().splitlines()[-_TAIL_LINES:]

    def _output_bytes(self) -> int:
        return os.fstat(self._output.fileno()).st_size

    def _command(self, orders: Orders) -> tuple[list[str], dict[str, str]]:
        """Return the program's command line, and an environment that holds its orders."""
        version = self.version
        environment = {
            "PYTHONUNBUFFERED": "1",  # What a killed process has not flushed is lost.
            "SPT_NOENV": "1",  # Otherwise `setproctitle` wipes the mark that the keeper looks for.
            "PET_MASTER_PORT": str(_free_port()),  # Two torchruns would both want port 29500.
            **({"PYTHONHASHSEED": "0"} if orders.is_seeded else {}),
            **os.environ,
            "PWD": str(version.folder),
            keeper.MARK: self._key,
        }
        orders = replace(
            orders,
            port=self._server.getsockname()[1],
            key=self._key,
            tree=str(version.tree) if version.tree else None,
            working_tree=str(version.working_tree) if version.working_tree else None,
        )
        return version.program.command(version.python), orders.added_to(environment)

    def _start(
        self,
        command: list[str],
        environment: dict[str, str],
        shown_on: int | None,
        cleanup: ExitStack,
    ) -> None:
        """Start the keeper and then the program, which so is never without one."""
        ending = subprocess.Popen(
            [sys.executable, keeper.__file__], stdin=subprocess.PIPE, **_APART
        )
        with ExitStack() as started:
            started.enter_context(ending)
            assert ending.stdin is not None
            os.write(ending.stdin.fileno(), self._key.encode())
            self._process = subprocess.Popen(
                command,
                cwd=self.version.folder,
                env=environment,
                stdin=subprocess.DEVNULL if shown_on is None else None,
                stdout=self._output if shown_on is None else shown_on,
                stderr=self._output if shown_on is None else None,
                **_APART,
            )
            cleanup.callback(self._process.wait)
            cleanup.callback(self._process.kill)
            cleanup.push(started.pop_all())

    def _admit(self, stranger: Connection) -> None:
        self._strangers.remove(stranger)
        with suppress(EOFError, OSError):
            if hmac.compare_digest(stranger.recv_bytes(len(self._key)), self._key.encode()):
                self._members.append(stranger)

    def _hang_up(self) -> None:
        for connection in (*self._strangers, *self._members):
            connection.close()


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])
