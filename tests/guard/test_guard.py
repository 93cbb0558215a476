"""What stands behind the diversion: the kernel's fence, the survey, and clearing up."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from graphscope._run.files import changes
from graphscope._run.files.guard import FileGuard
from graphscope._run.files.overlay import Overlay
from tests.guard.trials import contents, trial

HAS_FENCE = sys.platform == "darwin" or (
    sys.platform == "linux"
    and ctypes.CDLL(None).syscall(444, None, 0, 1) >= 3  # Landlock's version.
)


@pytest.mark.skipif(not HAS_FENCE, reason="this kernel cannot refuse writes")
def test_writes_that_cannot_be_diverted_are_refused(project):
    code = """
        import subprocess
        for command in ("find out -delete", "dd if=/dev/null of=train.log", "tar cf new.tar out"):
            assert subprocess.run(command.split()).returncode, command
    """
    trial(project, code, fenced=True)


def test_the_folder_of_copies_is_no_way_into_the_rest_of_the_disk(tmp_path):
    (tmp_path / "copies").mkdir()
    overlay = Overlay(str(tmp_path / "copies"), [str(tmp_path)])
    assert overlay.names(overlay.find(f"{tmp_path}/copies/.")) == []


def test_system_files_are_never_removed(tmp_path):
    overlay = Overlay(str(tmp_path), [])
    with pytest.raises(PermissionError):
        overlay.remove(overlay.find("/dev/graphscope-no-such-device"), folder=False)


def test_files_that_changed_all_the_same_are_listed(project, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(project / "downloads"))
    with FileGuard(folder=project) as guard:
        (project / "train.log").write_text("")
        (project / "out/model.pt").rename(project / "out/best.pt")
        (project / "downloads/weights").touch()
        (project / "__pycache__").mkdir()
        assert guard.changed() == [Path("out/best.pt"), Path("out/model.pt"), Path("train.log")]


def test_a_new_file_is_listed_although_its_folders_time_stamp_has_not_ticked(project):
    os.utime(project / "out", (0, 0))
    with FileGuard(folder=project) as guard:
        (project / "out/last.pt").touch()
        os.utime(project / "out", (0, 0))
        assert guard.changed() == [Path("out/last.pt")]


def test_a_folder_of_data_is_not_read_through_and_its_losses_still_show(project, monkeypatch):
    (project / "data").mkdir()
    for number in range(4 * changes.MOST_FILES_IN_A_FOLDER):
        (project / f"data/{number}").touch()
    os.utime(project / "data", (0, 0))
    looked, stamp = [], changes._stamp
    monkeypatch.setattr(changes, "_stamp", lambda path: looked.append(path) or stamp(path))
    with FileGuard(folder=project) as guard:
        assert len(looked) < 2 * changes.MOST_FILES_IN_A_FOLDER
        next(path for path in (project / "data").iterdir() if path not in looked).unlink()
        assert guard.changed() == [Path("data")]


def test_the_survey_of_many_folders_looks_each_up_a_few_times(tmp_path, monkeypatch):
    for number in range(200):
        (tmp_path / str(number)).mkdir()
    survey, lookups = changes.Survey(tmp_path, ()), []
    monkeypatch.setattr(Path, "__hash__", lambda path: lookups.append(path) or hash(str(path)))
    survey.changed()
    assert len(lookups) < 10 * 200


def test_what_a_killed_trial_left_is_removed_later_but_not_a_live_trials_files(project):
    before, temporary = contents(project), Path(tempfile.gettempdir())
    code = """if True:
        import os
        from graphscope._run.files import enter
        from graphscope._run.files.guard import FileGuard
        os.environ.update(FileGuard().__enter__().environment(os.environ))
        enter()
        open("out/last.pt", "w").close()
        os.kill(os.getpid(), 9)
    """
    environment = {**os.environ, "TMPDIR": str(temporary), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", code], cwd=project, env=environment, check=False)
    assert done.returncode == -signal.SIGKILL
    assert contents(project) == before
    [left] = temporary.glob("gstrial-*")
    with FileGuard(folder=project):
        [live] = set(temporary.glob("gstrial-*")) - {left}
        for scratch in (left, live):
            os.utime(scratch, (0, 0))
        with FileGuard(folder=project):
            assert live.exists()
            assert not left.exists()
    assert not live.exists()
