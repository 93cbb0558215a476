"""Has the kernel refuse the writes that could not be diverted, and then starts a command.

Native code and other programs never call Python's functions. Linux (Landlock, from 5.19) and macOS
let any process give up the right to write outside some folders, for itself and all of its children.
Elsewhere the command starts all the same.

This file runs as a script, `fence.py FOLDER... -- COMMAND...`, and imports nothing of graphscope.
"""

import ctypes
import json
import os
import signal
import struct
import sys

# From linux/landlock.h and linux/prctl.h. The system calls have one number on all architectures.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_SET_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_REMOVE = 1 << 4 | 1 << 5  # A folder, a file.
_MAKE = 1 << 7 | 1 << 8 | 1 << 12  # A folder, a file, a link. Sockets and pipes stay free.
_MOVE = 1 << 13


def _fence_linux(folders: list[str]) -> None:
    """Give up the right to write outside these folders, where the kernel has Landlock."""
    libc = ctypes.CDLL(None)

    def call(*arguments: int | bytes | None) -> int:
        return int(
            libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
        )

    version = call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:  # The first version forbids all moves between folders, even allowed ones.
        return
    file_rights = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    rights = file_rights | _REMOVE | _MAKE | _MOVE
    ruleset = call(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    granted = dict.fromkeys(("/dev", "/proc", "/sys"), file_rights)  # Nothing is removed there.
    granted |= dict.fromkeys(("/dev/shm", *folders), rights)
    rules = [(granted[path], os.open(path, os.O_PATH)) for path in granted if os.path.isdir(path)]
    rules += [(file_rights, 1), (file_rights, 2)]  # /dev/stdout may lead to a file.
    for rule in rules:
        call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", *rule), 0)
    libc.prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    call(_RESTRICT_SELF, ruleset, 0)


def _fence_macos(folders: list[str]) -> None:
    folders = [*folders, "/dev", "/private/var/folders"]  # Metal keeps its compiled shaders there.
    allowed = "".join(f"(subpath {json.dumps(folder, ensure_ascii=False)})" for folder in folders)
    profile = f"(version 1)(allow default)(deny file-write*)(allow file-write* {allowed})"
    error = ctypes.c_char_p()
    ctypes.CDLL(None).sandbox_init(os.fsencode(profile), ctypes.c_uint64(0), ctypes.byref(error))


def _main(words: list[str]) -> None:
    split = words.index("--")
    folders, command = words[:split], words[split + 1 :]
    (_fence_macos if sys.platform == "darwin" else _fence_linux)(folders)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"graphscope: cannot start {command[0]}: {error.strerror}")


if __name__ == "__main__":
    _main(sys.argv[1:])
