"""A clock on which a test decides what takes time, however busy the machine is."""

import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

# Work that does not sleep still takes some time, as a time of zero means "did not run".
TICK = 2**-20


class _Clock:
    """Moves when its thread sleeps, and by a tick at each reading. Other threads get real time."""

    def __init__(self):
        self._real_read, self._real_sleep = time.perf_counter, time.sleep
        self._now, self._thread = 1.0, threading.get_ident()

    def read(self):
        if threading.get_ident() != self._thread:
            return self._real_read()
        self._now += TICK
        return self._now

    def sleep(self, seconds):
        if threading.get_ident() == self._thread:
            self._now += seconds
        else:
            self._real_sleep(seconds)

    def retire(self):
        """Give real time from now on, as a module that was imported meanwhile keeps this clock."""
        self._thread = None


@contextmanager
def steady_clock():
    """Make `time.sleep` return at once, and be all that takes time in steps and comparisons.

    The profiler's times of operations and a recording's phases stay real.
    """
    import graphscope._compare.compare
    import graphscope._compare.idle  # noqa: F401

    clock = _Clock()
    stand_ins = {"perf_counter": clock.read, "sleep": clock.sleep}
    modules = [m for name, m in sys.modules.items() if name.startswith("graphscope._compare.")]
    with ExitStack() as patches:
        patches.callback(clock.retire)
        for module in (time, *modules):
            for name in stand_ins.keys() & vars(module).keys():
                patches.enter_context(mock.patch.object(module, name, stand_ins[name]))
        yield
