"""Saves on SIGTERM and SIGHUP, and then lets the signal end the process.

Python runs a handler only when the main thread is between two bytecodes, and a rank that hangs
never is. But the signal also writes a byte to a socket, where a second thread waits for it.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

from graphscope._run.console import say

ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

# How long the main thread gets to answer the signal, and as long again to save.
_GRACE_SECONDS = 2.0
# Saving can hang too, on a stuck disk. torchrun and Kubernetes kill after 30 seconds.
_DEADLINE_SECONDS = 22.0


class Termination:
    """Calls `save(reason)` on an ending signal: in the main thread, or another if that is stuck.

    Our handler stands in for the default. Programs often install their own only over the default,
    so `signal` reports the default while ours is in place, and installs ours when given it.
    """

    def __init__(self, save: Callable[[str], bool]) -> None:
        self._save = save
        self._handler = self._on_signal
        self._get, self._set = _signal.getsignal, _signal.signal
        self._active = self._deferring = False
        self._pending: int | None = None
        self._mask: set[int | signal.Signals] = set()

    def start(self) -> None:
        """Install the handlers, and start the thread that waits for a signal."""
        if self._active or not _in_main_thread():
            return
        self._active = True
        _signal.getsignal, _signal.signal = self._shown_handler, self._install
        for number in ENDING_SIGNALS:
            if self._get(number) == signal.SIG_DFL:
                self._set(number, self._handler)
        self._inbox, self._outbox = socket.socketpair()
        self._outbox.setblocking(False)
        signal.set_wakeup_fd(self._outbox.fileno(), warn_on_full_buffer=False)
        # Unknown to `threading`, it is not among the threads that a program lists and joins.
        _thread.start_new_thread(self._watch, ())
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._hold, after_in_parent=self._release, after_in_child=self._leave_child
            )

    def stop(self) -> None:
        if not self._active or not _in_main_thread():
            return
        self._active = False
        _signal.getsignal, _signal.signal = self._get, self._set
        for number in filter(self._is_ours, ENDING_SIGNALS):
            signal.signal(number, signal.SIG_DFL)
        if (other := signal.set_wakeup_fd(-1)) != self._outbox.fileno():
            signal.set_wakeup_fd(other)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Let the main thread end a write before it answers a signal."""
        if not _in_main_thread():
            yield
            return
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
            if self._pending is not None:
                self._save_and_die(self._pending)

    def _is_ours(self, number: int) -> bool:
        return self._get(number) is self._handler

    def _shown_handler(self, number: int) -> object:
        return _signal.SIG_DFL if self._is_ours(number) else self._get(number)

    def _install(self, number: int, handler: object) -> object:
        stands_in = number in ENDING_SIGNALS and handler is _signal.SIG_DFL
        before = self._set(number, self._handler if stands_in else handler)
        return _signal.SIG_DFL if before is self._handler else before

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        if self._pending is None:
            self._pending = number
            if not self._deferring:
                self._save_and_die(number)

    def _save_and_die(self, number: int) -> None:
        try:
            self._save(reason_for(number))
        finally:
            _die(number)

    def _watch(self) -> None:
        while received := self._inbox.recv(64):
            for number in filter(self._is_ours, received):
                time.sleep(_GRACE_SECONDS)
                if self._pending is not None:
                    time.sleep(_GRACE_SECONDS)
                _thread.start_new_thread(self._take_over, (number,))
                time.sleep(_DEADLINE_SECONDS)
                _die(number)

    def _take_over(self, number: int) -> None:
        """Save in place of a main thread that does not answer.

        If this fails, the main thread may still succeed before the deadline.
        """
        if self._save(reason_for(number)):
            _die(number)

    def _hold(self) -> None:
        """Block the signals during a fork, lest a child that is ended at once act as its parent."""
        if self._active:
            self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)

    def _release(self) -> None:
        if self._active:
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _leave_child(self) -> None:
        if self._active:
            self.stop()
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


@contextmanager
def surviving_one_interrupt() -> Iterator[None]:
    """Let the block survive the first Ctrl-C.

    People press Ctrl-C twice, and torchrun passes on a Ctrl-C that its ranks already got.
    """
    before = signal.getsignal(signal.SIGINT)
    if not callable(before) or not _in_main_thread():
        yield
        return

    def ask_again(*_: object) -> None:
        signal.signal(signal.SIGINT, before)
        say("saving the recording; press Ctrl-C again to give it up")

    signal.signal(signal.SIGINT, ask_again)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def reason_for(number: int) -> str:
    """Return what a recording says of a program that this signal ended."""
    return f"the program was ended by {signal.Signals(number).name}"


def _die(number: int) -> NoReturn:
    """End by the signal. Only the main thread may restore its default through `signal`."""
    try:
        if sys.platform != "win32":
            import ctypes

            ctypes.CDLL(None).signal(number, ctypes.c_void_p(signal.SIG_DFL))
            signal.raise_signal(number)
    finally:
        os._exit(128 + number)  # A container's first process ignores the default.
