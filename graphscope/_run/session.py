"""One recorded run of a program, however it ends."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from typing import TYPE_CHECKING, Protocol

from graphscope._data.late_imports import undisturbed_random
from graphscope._run import console
from graphscope._run.imports import after_import
from graphscope._run.orders import Orders
from graphscope._run.program import NoProgram, Program, report_as_python_does
from graphscope._run.termination import Termination, surviving_one_interrupt

if TYPE_CHECKING:
    from graphscope._data.recording import Recording
    from graphscope._run.checkpointer import Checkpointer


class Receiver(Protocol):
    """Where a session's recording goes: a file, or the command that runs a trial."""

    @property
    def is_child(self) -> bool: ...
    @property
    def takes_checkpoints(self) -> bool: ...
    def keep(self, checkpoint: Recording) -> None: ...
    def save(self, recording: Recording) -> bool: ...


class Session:
    """Records this process from its import of torch, and saves the recording as it ends."""

    announces = True
    """Whether trouble is printed as it happens."""

    def __init__(self, orders: Orders, destination: Receiver) -> None:
        self._orders, self._destination = orders, destination
        self._was_stopped = False
        self._process = os.getpid()
        self._checkpointer: Checkpointer | None = None
        self._why_empty = "the program never imported torch"
        self._termination = Termination(self._save)
        self._writing = threading.Lock()
        self._saved: bool | None = None

    def run(self, program: Program) -> int:
        """Return the program's exit code, or raise what ends Python as the program would have."""
        self._termination.start()
        self.start()
        try:
            _run_with_its_threads(program)
        except NoProgram:
            raise
        except SystemExit as leaving:
            if self.finish(None) or leaving.code not in (None, 0):
                raise
            return console.TROUBLE
        except KeyboardInterrupt as error:
            self.finish("the program was interrupted")
            report_as_python_does(error)
            sys.excepthook = lambda *_: None  # It is printed already, but must still end Python.
            raise
        except BaseException as error:
            self.finish(f"the program ended with {type(error).__name__}")
            report_as_python_does(error)
            return 1
        return console.FINE if self.finish(None) else console.TROUBLE

    def start(self) -> None:
        after_import("torch", self._record)

    def give_way(self) -> None:
        """End without a file, because recordings do not nest."""
        if self._saved is None and os.getpid() == self._process:
            self._saved = True
            self._termination.stop()
            if self._checkpointer is not None:
                self._checkpointer.finish(None)

    def _record(self) -> None:
        if os.getpid() != self._process or self._saved is not None:
            return
        try:
            self._termination.start()
            with undisturbed_random():
                self._begin_recording()
        except Exception as error:  # We are inside the program's `import torch`, which must work.
            self._why_empty = f"graphscope failed to start recording: {error}"
            console.say(self._why_empty)

    def _begin_recording(self) -> None:
        from graphscope._run.announcer import Announcer
        from graphscope._run.checkpointer import Checkpointer

        keep = self._keep if self._destination.takes_checkpoints else None
        orders = self._orders
        announcer = Announcer() if self.announces else None
        self._checkpointer = Checkpointer(
            orders.arguments, keep, orders.stop_after, self._stop, announcer
        )
        if self._destination.is_child:
            self._checkpointer.before_another_recording(self.give_way)

    def _stop(self) -> None:
        """End the program as `sys.exit(0)` would, or at once if it has caught that before."""
        if not self._was_stopped:
            self._was_stopped = True
            raise SystemExit(0)
        saved = self.finish(None)
        console.flush_streams()
        os._exit(console.FINE if saved else console.TROUBLE)

    def _keep(self, checkpoint: Recording) -> None:
        with self._termination.deferred(), self._writing:
            if self._saved is None:
                self._destination.keep(checkpoint)

    def finish(self, reason: str | None) -> bool:
        """Save, and return whether that went well. `reason` is why the program ended badly."""
        if os.getpid() != self._process:  # A forked child has run to the end of the program.
            return True
        if self._destination.is_child and self._checkpointer is None:
            return True
        with self._termination.deferred(), surviving_one_interrupt():
            saved = self._save(reason)
        self._termination.stop()
        return saved

    def _save(self, reason: str | None) -> bool:
        """Finish the recording, save it unless that is done, and return whether it is saved.

        Finishing may wait for a stuck device, so it must not keep another thread from saving.
        """
        from graphscope._data.recording import Recording

        try:
            if self._saved is None:
                recording = Recording([], incomplete=self._why_empty)
                if self._checkpointer is not None:
                    recording = self._checkpointer.finish(reason, was_stopped=self._was_stopped)
                with self._writing:
                    if self._saved is None:
                        self._saved = self._destination.save(recording)
        except Exception:  # A fault of ours must not hide how the program ended.
            console.say(f"the recording could not be saved:\n{traceback.format_exc()}")
        return bool(self._saved)


def _run_with_its_threads(program: Program) -> None:
    """Python waits for the threads that are still running, and one of them may be training."""
    wait_for_threads = threading._shutdown  # type: ignore[attr-defined]
    try:
        program.run()
    except SystemExit:
        wait_for_threads()
        raise
    wait_for_threads()
