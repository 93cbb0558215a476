"""A guarded program sees its own changes, and the user sees none."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from graphscope._run.files.libraries import LARGEST_COPIED_ARRAY
from tests.guard import operations
from tests.guard.trials import PRECIOUS, trial

pytestmark = pytest.mark.slow


def test_random_operations_give_what_the_real_file_system_gives(project):
    guarded, plain = project / "trees", project.parent / "trees"
    for seed in range(150):
        operations.plant(guarded / str(seed))
        operations.plant(plain / str(seed))
    script = Path(operations.__file__)
    expected = subprocess.check_output([sys.executable, script], cwd=plain, text=True)
    seen = trial(guarded, script)
    for ours, theirs in zip(seen.splitlines(), expected.splitlines(), strict=True):
        assert json.loads(ours) == json.loads(theirs)


def test_the_standard_library_and_numpy_read_back_what_they_wrote(project):
    with closing(sqlite3.connect(project / "runs.db")) as database:
        database.executescript("create table runs (n); insert into runs values (1);")
    code = f"""
        import glob, importlib, logging, os, pickle, shutil, sqlite3, tarfile, tempfile
        from pathlib import Path
        import numpy as np

        logging.basicConfig(filename="train.log", format="%(message)s")
        logging.error("!")
        assert Path("train.log").read_text() == "{PRECIOUS}!\\n"

        os.makedirs("new/deep")
        np.save("new/a.npy", np.arange(3))
        np.arange(3).tofile("new/b.bin")
        np.load("new/a.npy", mmap_mode="r+")[0] = 7
        assert np.load("new/a.npy")[0] == 7 and len(np.fromfile("new/b.bin", int)) == 3
        assert sorted(glob.glob("*/*.*")) == ["new/a.npy", "new/b.bin", "out/model.pt"]

        with sqlite3.connect("runs.db") as database:
            database.execute("insert into runs values (2)")
        again = sqlite3.connect("file:runs.db?mode=ro", uri=True)
        assert again.execute("select sum(n) from runs").fetchone() == (3,)

        for folder in (None, "out"):
            with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
                file.write(str(folder))
            os.replace(file.name, "out/model.pt")
            assert Path("out/model.pt").read_text() == str(folder)
        with tempfile.TemporaryDirectory(dir="."), tempfile.NamedTemporaryFile(dir="new"):
            shutil.make_archive("backup", "tar", "out")
        assert tarfile.open("backup.tar").getnames() == [".", "./model.pt"]

        Path("generated.py").write_text("ANSWER = 42")
        importlib.invalidate_caches()
        assert importlib.import_module("generated").ANSWER == 42
        assert pickle.loads(pickle.dumps([open, os.stat])) == [open, os.stat]
        try:
            open("new/missing")
        except FileNotFoundError as error:
            print(error.filename)
    """
    assert trial(project, code) == "new/missing\n"


def test_torch_its_workers_and_safetensors_share_one_view(project):
    code = """
        import os, torch
        from pathlib import Path
        from safetensors.torch import load_file, save_file

        os.mkdir("new")
        weights = {"w": torch.arange(3.0)}
        for path in ("out/model.pt", Path("new/modèle.pt").absolute()):
            torch.save(weights, path)
            assert torch.load(path)["w"][2] == torch.load(path, mmap=True)["w"][2] == 2
            save_file(weights, path)
            assert load_file(path)["w"][2] == 2
            torch.jit.save(torch.jit.trace(torch.nn.ReLU(), weights["w"]), path)
            assert torch.jit.load(path)(weights["w"])[2] == 2

        def cached(batch):
            torch.save(batch, f"new/{batch[0]}.pt")
            return os.path.exists("new/modèle.pt")

        options = {"num_workers": 2, "collate_fn": cached, "multiprocessing_context": "fork"}
        assert all(torch.utils.data.DataLoader(range(2), **options))
        assert torch.load("new/1.pt") == [1]
        torch.distributed.FileStore("new/store", 1).set("key", "value")
    """
    trial(project, code, fenced=True)


@pytest.mark.parametrize("fenced", [False, True])
def test_common_shell_commands_work_on_the_view(project, fenced):
    code = f"""
        import os, subprocess, sys
        from pathlib import Path

        assert os.system("mkdir -p new/deep && cp -r out new && rm -rf out") == 0
        assert os.listdir("new/out") == ["model.pt"] and not os.path.exists("out")
        command = "echo 'a > b' >> train.log; echo c | tee t > 'new/my log' 2>&1; mv t new"
        subprocess.run(command, shell=True, check=True)
        assert Path("train.log").read_text() == "{PRECIOUS}a > b\\n"
        assert Path("new/my log").read_text() == Path("new/t").read_text() == "c\\n"
        subprocess.run(["/bin/rm", "train.log"], check=True)
        assert os.listdir() == ["new"]

        Path("new/child.py").write_text("open('../train.log', 'w').write('child')")
        subprocess.run([sys.executable, "child.py"], cwd="new", env={{}}, check=True)
        assert subprocess.check_output(["cat", "train.log"]) == b"child"
    """
    trial(project, code, fenced=fenced)


def test_a_dataset_is_renamed_linked_and_mapped_without_a_copy(project):
    with (project / "out/tokens.bin").open("wb") as file:
        file.truncate(LARGEST_COPIED_ARRAY + 1)
    code = """
        import os, subprocess, tempfile
        import numpy as np

        os.rename("out", "old")
        os.link("old/tokens.bin", "tokens.bin")
        tokens = np.memmap("tokens.bin")
        tokens[0] = 1
        tokens.flush()
        subprocess.run(["du", "-sk", os.path.dirname(tempfile.gettempdir())], check=True)
    """
    assert int(trial(project, code).split()[0]) < 1000


def test_links_to_the_users_files_do_not_lead_round_the_guard(project):
    checkout = project / "checkout"
    checkout.mkdir()
    (checkout / "out").symlink_to(project / "out")
    code = """
        open("checkout/out/model.pt", "w").write("new")
        print(open("checkout/out/../out/model.pt").read())
    """
    assert trial(project, code) == "new\n"


def test_caches_are_really_written(project, tmp_path):
    for name in ("cache", "cache/results", "big disk"):
        (tmp_path / name).mkdir()
    (tmp_path / "cache/huggingface").symlink_to(tmp_path / "big disk")
    code = """
        import shutil
        for name in ("cache/results/a", "cache/b", "cache/huggingface/c", "elsewhere"):
            open(f"../{name}", "w").close()
        shutil.move("out", "../cache/results")
        open("/dev/stdout", "w").write("said")
    """
    assert trial(project, code, fenced=True) == "said"
    assert all((tmp_path / name).exists() for name in ("cache/results/a", "cache/b", "big disk/c"))
    assert (tmp_path / "cache/results/out/model.pt").read_text() == PRECIOUS
    assert not (tmp_path / "elsewhere").exists()


def test_checkpoints_that_a_project_keeps_in_the_cache_are_guarded(project, tmp_path):
    (tmp_path / "cache/chat").mkdir(parents=True)
    (tmp_path / "cache/chat/model.pt").write_text(PRECIOUS)
    code = """
        import os, shutil
        open("../cache/chat/model.pt", "w").write("new")
        print(open("../cache/chat/model.pt").read())
        shutil.rmtree("../cache/chat")
        assert not os.path.exists("../cache/chat")
    """
    assert trial(project, code) == "new\n"
    assert (tmp_path / "cache/chat/model.pt").read_text() == PRECIOUS


def test_a_dataset_in_shared_memory_is_guarded(project, tmp_path, monkeypatch):
    monkeypatch.setattr("graphscope._run.files.guard._SHARED_MEMORY", memory := tmp_path / "shm")
    (memory / "data").mkdir(parents=True)
    (memory / "data/tokens").write_text(PRECIOUS)
    trial(project, "import shutil; shutil.rmtree('../shm/data'); open('../shm/new', 'w')")
    assert (memory / "data/tokens").read_text() == PRECIOUS
    assert (memory / "new").exists()


def test_a_tokenizer_is_saved_and_nothing_is_pushed_or_tracked(project, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # A call that is not skipped raises.
    monkeypatch.setenv("WANDB_MODE", "online")
    code = """
        import os
        from huggingface_hub import HfApi, create_repo
        from tokenizers import Tokenizer, models

        os.mkdir("new")
        Tokenizer(models.WordLevel({"a": 7})).save("new/tokenizer.json")
        assert Tokenizer.from_file("new/tokenizer.json").token_to_id("a") == 7
        name = create_repo("me/model").repo_id
        HfApi().upload_folder(repo_id=name, folder_path="new", run_as_future=True).result()
        print(name, os.environ["WANDB_MODE"])
    """
    assert trial(project, code) == "me/model disabled\n"


def test_a_project_inside_a_cache_is_still_guarded(project, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(project.parent))
    trial(project, "open('train.log', 'w')")


def test_only_downloads_stay_in_a_folder_that_is_also_the_home_of_a_cache(project, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(home := project.parent / "scratch"))
    trial(project, "open('../scratch/hub/weights', 'w'), open('../scratch/last.pt', 'w')")
    assert [path.name for path in home.rglob("*") if path.is_file()] == ["weights"]
