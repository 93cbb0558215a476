"""The connection between a graphscope command and one process of its trial."""

import io
import os
import pickle
import socket
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

from graphscope._run.orders import Orders

LOOPBACK = "127.0.0.1"


class Link:
    """A process's end of the connection. Only after the trial's key are its pickles trusted."""

    def __init__(self, orders: Orders) -> None:
        self._connection = connection_over(socket.create_connection((LOOPBACK, orders.port)))
        self._connection.send_bytes(orders.key.encode())
        self._tree = orders.tree
        self._lock = threading.Lock()

    def ask(self, message: object) -> Any:
        """Send a message, and wait for the command's answer. Any thread may ask."""
        _Pickler(data := io.BytesIO(), self._tree).dump(message)
        with self._lock:
            self._connection.send_bytes(data.getvalue())
            return self._connection.recv()


def connection_over(connected: socket.socket) -> Connection:
    """Wrap a connected socket, so that it carries whole messages without delay."""
    connected.setblocking(True)  # The program may have set a default timeout.
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(connected.detach())


def unpickled(data: bytes) -> Any:
    """Read a message that a `Link` has sent."""
    return _Unpickler(io.BytesIO(data)).load()


class _Pickler(pickle.Pickler):
    """Sends recordings as plain data, and every path in the tree as a relative one."""

    def __init__(self, file: io.BytesIO, tree: str | None) -> None:
        super().__init__(file, protocol=5)
        self._prefix = tree and tree + os.sep

    def persistent_id(self, value: object) -> str | None:
        if self._prefix and isinstance(value, str) and self._prefix in value:
            return value.replace(self._prefix, "")
        return None

    def reducer_override(self, value: Any) -> Any:
        recordings = sys.modules.get("graphscope._data.recording")
        if not recordings or type(value) not in recordings.Recording.__subclasses__():
            return NotImplemented
        return (
            recordings.Recording.__new__,
            (recordings.Recording,),
            vars(recordings.revised(value)),
        )


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, path: str) -> str:
        return path
