import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import graphscope as gs
from graphscope._cli import main
from graphscope._data.recording import Recording
from tests.cli.commands import GRAPHSCOPE, environment, python, started
from tests.files.samples import SOURCE, filled


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = torch.ones(2, requires_grad=True)
    with gs.record() as rec:
        x.exp().sum().backward()
        x.exp().sin().sum().backward()
    rec.save("both.gscope")
    rec.steps[0].save("a é.gscope")
    rec.steps[1].save("b.gscope")
    Recording(filled().steps, findings=filled().findings).save("warned.gscope")
    (tmp_path / "cut.gscope").write_bytes((tmp_path / "b.gscope").read_bytes()[:200])
    (tmp_path / "train.py").write_text("open('ran', 'w')")


@pytest.fixture
def graphscope(capsys):
    return lambda *arguments: (main(arguments), *capsys.readouterr())


def test_show_prints_the_report(graphscope):
    assert graphscope("show", "a é.gscope") == (0, f"{gs.load('a é.gscope')}\n", "")
    assert graphscope("show", "both.gscope", "--step", "0")[1].startswith("Step 0: 3 nodes")


@pytest.mark.parametrize("name", ["o.md", "o.html", "o.svg", "o.graphml", "o.trace.json"])
def test_show_saves_by_suffix(graphscope, tmp_path, name):
    assert graphscope("show", "b.gscope", "-o", name) == (0, "", f"graphscope: saved {name}\n")
    assert "sin" in (tmp_path / name).read_text(encoding="utf-8").lower()


@pytest.mark.parametrize("command", [["show"], ["check"], ["diff", "b.gscope"]])
def test_commands_can_redact(graphscope, command):
    assert SOURCE in graphscope(*command, "warned.gscope")[1]
    code, out, _ = graphscope(*command, "warned.gscope", "--redact")
    assert code != 2
    assert SOURCE not in out


def test_diff_exits_with_0_1_or_2(graphscope):
    assert graphscope("diff", "b.gscope", "both.gscope")[0] == 0
    assert graphscope("diff", "both.gscope", "both.gscope", "--steps", "0", "-1")[0] == 1
    assert graphscope("diff", "a é.gscope", "b.gscope", "-o", "diff.md")[0] == 1
    assert graphscope("diff", "b.gscope", "cut.gscope")[0] == 2


@pytest.mark.parametrize(("values", "code"), [(False, 2), (True, 0)])
def test_diff_cannot_tell_about_inference_without_values(graphscope, values, code):
    model, x = torch.nn.Linear(2, 2), torch.ones(2)
    with gs.record(values=values) as rec, torch.no_grad():
        model(x)
    rec.save("inference.gscope")
    found, out, _ = graphscope("diff", "inference.gscope", "inference.gscope")
    assert (found, "--values" in out) == (code, not values)


def test_json_may_stand_before_or_after_the_command(graphscope):
    before = graphscope("--json", "diff", "a é.gscope", "b.gscope")
    assert before == graphscope("diff", "a é.gscope", "b.gscope", "--json")
    assert json.loads(before[1])["backward"]["added"][0]["op"] == "SinBackward0"


def test_check_fails_on_a_warning_unless_it_is_ignored(graphscope):
    code, out, _ = graphscope("check", "warned.gscope")
    assert (code, out.splitlines()[0], SOURCE in out) == (1, "Failed: 1 warning.", True)
    assert graphscope("check", "warned.gscope", "--ignore", "graph_growth")[0] == 1
    code, out, _ = graphscope("check", "warned.gscope", "--ignore", "modèle.py:27", "--json")
    assert (code, json.loads(out)["passed"], json.loads(out)["ignored"]) == (0, True, 1)


def test_check_passes_on_a_note(graphscope):
    note = replace(filled().findings[0], severity="note")
    Recording(filled().steps, findings=[note]).save("noted.gscope")
    assert graphscope("check", "noted.gscope")[0] == 0


@pytest.mark.parametrize(
    ("incomplete", "warned", "expected"),
    [
        ("the program was interrupted", False, (2, "Cannot tell")),
        ("the program was interrupted", True, (1, "Failed")),
        ("graphscope failed with KeyError()", False, (2, "Cannot tell")),
        ("graphscope failed with KeyError()", True, (2, "Failed")),
    ],
)
def test_check_never_passes_an_incomplete_recording(graphscope, incomplete, warned, expected):
    findings = filled().findings if warned else []
    Recording(filled().steps, findings=findings, incomplete=incomplete).save("part.gscope")
    code, out, _ = graphscope("check", "part.gscope")
    assert ((code, out.partition(":")[0]), incomplete in out) == (expected, True)


def test_check_does_not_pass_a_recording_in_which_nothing_ran(graphscope):
    with gs.record() as rec:
        pass
    rec.save("empty.gscope")
    code, _, err = graphscope("check", "empty.gscope")
    assert (code, "no graph was built" in err) == (2, True)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("show absent.gscope", "no such file"),
        ("show cut.gscope", "cut off"),
        ("show train.py", "not a graphscope recording"),
        ("show b.gscope -o b.jpeg", "unknown suffix"),
        ("show b.gscope --step 7", "holds 1"),
        ("show b.gscope --depth 1", "--depth is for pictures"),
        ("show b.gscope -o b.svg --color plaid", "plaid"),
        ("diff b.gscope b.gscope -o d.gscope", "not a Diff"),
        ("check b.gscope --ignore grph_cut", "graph_cut"),
        ("ranks absent*.gscope", "no such file"),
        ("compare train.py", "give two scripts"),
        ("compare train.py absent.py", "no such file"),
        ("compare b.gscope b.gscope", "graphscope diff"),
        ("compare --fail-on speed train.py train.py", "graph, values, slower, memory"),
        ("compare --seconds 0 train.py train.py", "must be positive"),
        ("check -o out.gscope train.py", "a verdict goes into"),
        ("compare -o out.gscope train.py train.py", "a comparison goes into"),
        ("compare --python absent/python absent train.py", "neither an interpreter"),
        ("run", "give a program"),
        ("run absent.py", "no such file"),
        ("run -o absent/run.gscope train.py", "does not exist"),
        ("run -o run.pickle train.py", "unknown suffix"),
        ("run --every 0 train.py", "at least 1"),
        ("run --stop-after 0 train.py", "at least 1"),
        ("run --stop-after 2 --limit 1 train.py", "leave out --limit"),
        ("run --ops --no-forward train.py", "--no-forward"),
        ("run --ignore everything train.py", "cannot ignore"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_code_2(graphscope, tmp_path, command, cause):
    code, out, err = graphscope(*command.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert not (tmp_path / "ran").exists()


def test_a_missing_module_is_named(tmp_path):
    code, _, err = python(tmp_path, *GRAPHSCOPE, "run", "-m", "absent.train")
    assert (code, err.count("\n"), "No module named 'absent'" in err) == (2, 1, True)


@pytest.mark.parametrize("command", ["", "run", "show", "diff", "compare", "check", "ranks"])
def test_help_gives_examples(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert f"\n  graphscope {command}" in capsys.readouterr().out


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"graphscope {gs.__version__}\n"


def test_reading_commands_work_without_torch(tmp_path):
    program = """
import sys
sys.modules["torch"] = None
from graphscope._cli import main
commands = ["show b.gscope", "check b.gscope", "diff b.gscope both.gscope", "ranks b.gscope"]
commands += [f"show b.gscope -o o.{suffix}" for suffix in ("html", "svg", "json", "graphml")]
sys.exit(max(main(command.split()) for command in commands))
"""
    code, _, err = python(tmp_path, "-c", program)
    assert code == 0, err


def test_a_closed_pipe_is_no_error(tmp_path):
    with started(tmp_path, *GRAPHSCOPE, "check", "warned.gscope") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 1)


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(no_color, coloured):
    screen, terminal = os.openpty()
    command = [sys.executable, *GRAPHSCOPE, "check", "warned.gscope"]
    variables = environment(NO_COLOR=no_color, TERM="xterm")
    subprocess.run(command, stdout=terminal, env=variables, check=False)
    assert (b"\x1b[" in os.read(screen, 4096)) == coloured
    os.close(screen)
    os.close(terminal)
