"""Prepares the scratch folder and the environment of one start of a program, and clears up."""

import getpass
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from graphscope._run.files import VARIABLE, commands, fence
from graphscope._run.files.changes import Survey

# Short, since sockets are made below it, and macOS allows their paths only 104 bytes.
_PREFIX = "gstrial-"
_SHARED_MEMORY = Path("/dev/shm")
_SECONDS_TO_LOCK = 60
"""A scratch folder that is younger may be unlocked because its owner has only just made it."""

_NAMED_CACHES = (
    "$HF_HOME/hub", "$HF_HOME/datasets", "$HF_HOME/xet", "$HF_HOME/modules", "$TORCH_HOME/hub",
    "$HF_HUB_CACHE", "$HF_DATASETS_CACHE", "$TORCH_EXTENSIONS_DIR", "$TRITON_CACHE_DIR",
    "$CUDA_CACHE_PATH", "$UV_CACHE_DIR",
)  # fmt: skip
"""Not the whole of HF_HOME or TORCH_HOME, which on a cluster is often where checkpoints go too."""
_TOOLS_IN_THE_CACHE = (
    "huggingface", "torch", "torch_extensions", "triton", "clip", "whisper", "kagglehub",
    "modelscope", "flashinfer", "vllm", "pip", "uv", "matplotlib", "fontconfig",
)  # fmt: skip
"""Other folders that are already in the cache are guarded: some projects keep checkpoints there."""
_CACHES_AT_HOME = (".triton", ".nv", "Library/Caches")


class FileGuard:
    """Keeps one start of a program from changing files, except in caches.

        with FileGuard() as guard:
            subprocess.run(guard.command(argv), env=guard.environment(os.environ))
            changed = guard.changed()

    Each Python process of the program must call `enter()` first. `folder` is the one that
    `changed` watches, by default the working folder.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = (folder or Path.cwd()).resolve()

    def __enter__(self) -> "FileGuard":
        """Make the scratch folder, decide which folders are let through, and survey the files."""
        _remove_abandoned_scratch_folders()
        self._scratch = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_scratch_home())).resolve()
        self._lock = FileLock(self._scratch / "lock", thread_local=False)
        self._lock.acquire()
        for name in ("copies", "t"):
            (self._scratch / name).mkdir()
        commands.write_stand_ins(self._scratch / "bin")
        # A cache that holds the project, as with HF_HUB_CACHE=/work, would leave it unguarded.
        caches = [cache for cache in _caches() if not self._folder.is_relative_to(cache)]
        self._allowed = [*map(str, [self._scratch, *caches])]
        # People also keep checkpoints in the cache folder, and datasets in shared memory.
        shared = (*_main_cache().resolve().glob("*"), *_SHARED_MEMORY.resolve().glob("*"))
        others = {path for path in shared if _holds_data(path)}
        self._guarded = sorted(map(str, others - set(caches)))
        self._survey = Survey(self._folder, skipped=self._allowed)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def command(self, argv: Sequence[str]) -> list[str]:
        """Return the command line to start. The process becomes `argv`, and keeps its id."""
        if sys.platform not in ("linux", "darwin"):
            return list(argv)
        words = commands.with_diverted_script(argv)
        return [sys.executable, "-I", "-S", fence.__file__, *self._allowed, "--", *words]

    def environment(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return `environment` with the guard's settings, and with trackers kept offline."""
        temporary = self._scratch / "t"
        path = environment.get("PATH", os.defpath)
        return {
            "TORCHINDUCTOR_CACHE_DIR": str(_inductor_cache()),  # It would move with TMPDIR.
            **environment,
            VARIABLE: json.dumps([str(self._scratch / "copies"), self._allowed, self._guarded]),
            "PATH": os.pathsep.join([str(self._scratch / "bin"), path]),
            # Native code, such as a compiler, must find temporary files where Python says they are.
            "TMPDIR": str(temporary),
            "PYTHONDONTWRITEBYTECODE": "1",
            "WANDB_MODE": "disabled",  # "offline" starts a native process that writes files.
            "MLFLOW_TRACKING_URI": (temporary / "mlruns").as_uri(),
            "MLFLOW_ALLOW_FILE_STORE": "true",
            "COMET_MODE": "offline",
            "COMET_START_ONLINE": "0",
            "COMET_OFFLINE_DIRECTORY": str(temporary),
            "NEPTUNE_MODE": "offline",
            "CLEARML_OFFLINE_MODE": "1",
            "SWANLAB_MODE": "disabled",
        }

    def changed(self) -> list[Path]:
        """List the watched folder's files that changed all the same, relative to that folder."""
        return self._survey.changed()


def _scratch_home() -> Path:
    """Return where scratch folders go. Below a Mac's TMPDIR, a loader's socket would not fit."""
    return Path("/tmp" if sys.platform == "darwin" else tempfile.gettempdir())


def _caches() -> set[Path]:
    """Find the folders of downloads, compiled code and shared memory, creating those to be used."""
    home = Path.home()
    main = _main_cache()
    is_set = [path for path in _NAMED_CACHES if os.getenv(path[1:].partition("/")[0])]
    named = [Path(os.path.expandvars(path)).expanduser() for path in is_set]
    caches = [main, _inductor_cache(), *named]
    for cache in caches:
        with suppress(OSError):
            cache.mkdir(parents=True, exist_ok=True)
    caches += [_SHARED_MEMORY, *(home / name for name in _CACHES_AT_HOME)]
    caches += [main / name for name in _TOOLS_IN_THE_CACHE]  # They may be links to another disk.
    return {cache.resolve() for cache in caches if os.path.isdir(cache)}


def _main_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def _holds_data(path: Path) -> bool:
    with suppress(OSError), os.scandir(path) as entries:
        return any(entries)
    return os.path.isfile(path)


def _inductor_cache() -> Path:
    """Return the folder in which `torch.compile` would keep its work outside a trial."""
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):  # A container's user may have no name.
        user = f"uid_{os.getuid()}"
    default = Path(tempfile.gettempdir(), f"torchinductor_{user}")
    return Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or default)


def _remove_abandoned_scratch_folders() -> None:
    """Remove what killed trials have left. The system releases a lock when its owner dies."""
    for scratch in _scratch_home().glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It is in use, or another user's.
            if time.time() - scratch.lstat().st_mtime > _SECONDS_TO_LOCK:
                with FileLock(scratch / "lock", timeout=0):
                    pass
                shutil.rmtree(scratch, ignore_errors=True)
