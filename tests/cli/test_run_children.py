"""Training that the program starts in other processes and threads."""

import sys

import pytest

import graphscope as gs
from tests.cli.commands import GRAPHSCOPE, python

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="forks")]

TRAIN = """\
import subprocess, sys, torch
def train(rank=0):
    torch.manual_seed(0); model = torch.nn.Linear(2, 2)
    for _ in range(3 + rank):
        model(torch.ones(2)).sum().backward()
"""


def run(folder, main, *flags, **variables):
    (folder / "train.py").write_text(f"{TRAIN}if __name__ == '__main__':\n    {main}\n")
    command = ["run", "-o", "job.gscope", *flags, "train.py"]
    code, out, err = python(folder, *GRAPHSCOPE, *command, **variables)
    assert code == 0, err
    return {file.name: len(gs.load(file).steps) for file in folder.glob("*.gscope")}, out


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_each_rank_of_a_spawn_gets_a_file_and_the_launcher_none(tmp_path, method):
    main = f"torch.multiprocessing.start_processes(train, nprocs=2, start_method='{method}')"
    assert run(tmp_path, main)[0] == {"job.rank0.gscope": 3, "job.rank1.gscope": 4}


def test_a_new_interpreter_gets_the_flags_and_keeps_its_own_sitecustomize(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("print('customised', flush=True)")
    main = "subprocess.run([sys.executable, '-c', 'import train; train.train()'], check=True)"
    path = ":".join([str(tmp_path / "site"), *sys.path])
    files, out = run(tmp_path, main, "--stop-after", "2", PYTHONPATH=path)
    ((name, steps),) = files.items()
    assert (name.startswith("job.pid"), steps, out) == (True, 2, "customised\n" * 2)


def test_data_workers_are_left_alone(tmp_path):
    main = (
        "collate = lambda batch: torch.overrides.has_torch_function([torch.ones(1)]); "
        "print(*torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate)); train()"
    )
    assert run(tmp_path, main) == ({"job.gscope": 3}, "False\n")


def test_a_child_may_record_itself(tmp_path):
    own = "import train, graphscope\nwith graphscope.record() as rec: train.train()\n"
    (tmp_path / "own.py").write_text(own + "rec.save('own.gscope')")
    main = "subprocess.run([sys.executable, 'own.py'], check=True); train(1)"
    assert run(tmp_path, main)[0] == {"job.gscope": 4, "own.gscope": 3}


def test_a_thread_that_outlives_the_script_is_recorded_as_the_main_one_would_be(tmp_path):
    run(tmp_path, "train()")
    expected = gs.load(tmp_path / "job.gscope").steps
    thread = "import threading; threading.Timer(0.2, train).start()"
    for flags in ([], ["--ops"]):
        run(tmp_path, f"torch.ones(1, requires_grad=True).exp(); {thread}; sys.exit()", *flags)
        rec = gs.load(tmp_path / "job.gscope")
        assert (rec.incomplete, rec.lost, rec.findings) == (None, (), [])
        assert [[(n.op, n.line, n.parameter) for n in step.nodes] for step in rec.steps] == [
            [(n.op, n.line, n.parameter) for n in step.nodes] for step in expected
        ]
        notes = rec.steps[0].notes
        assert any("thread that imported torch" in note for note in notes) == bool(flags)


def test_a_thread_that_only_runs_a_model_does_not_keep_the_recording(tmp_path):
    main = (
        "from concurrent.futures import ThreadPoolExecutor; "
        "ThreadPoolExecutor().submit(torch.nn.Linear(1, 1), torch.ones(1)).result(); train()"
    )
    run(tmp_path, main)
    assert [step.nodes[-1].line for step in gs.load(tmp_path / "job.gscope").steps] == [5] * 3


def test_the_thread_that_is_left_keeps_torchs_fast_path(tmp_path):
    main = """import threading; (thread := threading.Thread(target=train)).start(); thread.join()
    layer = torch.nn.TransformerEncoderLayer(4, 2, batch_first=True)
    model, mask = torch.nn.TransformerEncoder(layer, 1).eval(), torch.tensor([[False, True]])
    with torch.no_grad(): print(model(torch.randn(1, 2, 4), None, mask)[0, 1].abs().sum().item())"""
    assert run(tmp_path, main) == ({"job.gscope": 3}, "0.0\n")


def test_lightning_starts_its_ranks_and_each_is_recorded(tmp_path):
    (tmp_path / "fit.py").write_text(
        """\
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch):
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_steps=3, barebones=True
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(16, 2)))
"""
    )
    code, _, err = python(tmp_path, *GRAPHSCOPE, "run", "fit.py", GLOO_SOCKET_IFNAME="lo")
    assert code == 0, err
    files = sorted(tmp_path.glob("*.gscope"))
    assert [file.name for file in files] == ["fit.rank0.gscope", "fit.rank1.gscope"]
    assert [sum(step.passes for step in gs.load(file).steps) for file in files] == [3, 3]


def test_a_command_is_recorded_under_the_name_of_its_script(tmp_path):
    stubborn = "while True:\n    try: train()\n    except: pass\n"
    (tmp_path / "train.py").write_text(TRAIN + stubborn)
    code, _, err = python(
        tmp_path, *GRAPHSCOPE, "run", "--stop-after=2", sys.executable, "train.py"
    )
    assert (code, len(gs.load(tmp_path / "train.gscope").steps)) == (0, 2), err
