import pkgutil
import re
import struct
from dataclasses import dataclass, fields, is_dataclass, replace
from importlib import import_module
from pathlib import Path

import pytest
import torch

import graphscope as gs
from graphscope import _data
from graphscope._data.facts import Recompilation
from graphscope._data.recording import PARTS, Recording
from graphscope._file import safe_fields
from graphscope._file.redact import redacted
from graphscope._file.scrub import without_figures
from tests.files.samples import FILE, NEARBY, SOURCE, filled, members


def shared(recording, folder):
    path = recording.save(folder / "shared.gscope", redact=True)
    return gs.load(path), b"".join(members(path).values()).decode("latin-1")


@pytest.mark.parametrize(
    "secret",
    [
        SOURCE,
        NEARBY,
        FILE,
        "/home/ada",
        "'/data/secret sets/ada.d/train'",
        "/data/ada's secret/train.csv",
        "C:\\Users\\ada lovelace\\secret\\x.py",
        "C:/Users/ada/x.py",
        "\\\\secret\\ada\\x.py",
        "~/secret/x.py",
        "file:///home/ada/x.py",
        "path=/secret/x.py:3",
    ],
)
def test_no_text_of_a_recording_keeps_source_or_folders(tmp_path, secret):
    text, sample = f"It went wrong at {secret}, twice", filled()
    recording = Recording(
        [replace(step, error=f"OSError: {text}", notes=(text,)) for step in sample.steps],
        findings=[replace(sample.findings[0], message=text, fix=text, explanation=text)],
        incomplete=text,
    )
    loaded, raw = shared(recording, tmp_path)
    assert [word for word in ("secret", "ada", "home", "Users") if word in raw] == []
    assert loaded.findings[0].message.startswith("It went wrong at ")
    assert loaded.steps[0].error == "OSError: [left out]"


def test_ordinary_prose_is_left_alone(tmp_path):
    text = "Use a / b, x/2, (a)/n and/or 1/2; see https://pytorch.org/docs/stable/autograd.html."
    sample = filled()
    recording = Recording(sample.steps, findings=[replace(sample.findings[0], fix=text)])
    assert shared(recording, tmp_path)[0].findings[0].fix == text


def test_files_of_one_name_stay_apart(tmp_path):
    nodes = shared(filled(), tmp_path)[0].steps[0].nodes
    assert [(n.file, n.line) for n in nodes[:2]] == [("modèle.py", 27), ("2/modèle.py", 27)]


def test_a_real_recording_keeps_its_graph_lines_and_findings(tmp_path):
    model = torch.nn.ModuleDict({"a": torch.nn.Linear(2, 2), "b": torch.nn.Linear(2, 2)})
    with gs.record(model, ops=True) as rec:
        telltale = model["a"](torch.ones(2)).sigmoid()
        telltale.mul_(2)
        with pytest.raises(RuntimeError):
            telltale.sum().backward()
    loaded, raw = shared(rec, tmp_path)
    assert "telltale" not in raw
    assert str(Path(__file__).parent) not in raw
    assert gs.diff(rec, loaded).identical
    assert [n.line for n in loaded.steps[0].nodes] == [n.line for n in rec.steps[0].nodes]
    assert [f.kind for f in loaded.findings] == [f.kind for f in rec.findings]
    assert "telltale" in rec.steps[0].nodes[-1].source


def telling(x):
    telltale = x.sin() if x.sum() + 271828 > 0 else x.cos()
    return (telltale * telltale).sum()


def recorded(function):
    with gs.record(ops=True) as rec:
        function(torch.ones(2, requires_grad=True)).backward()
    return rec


def step(function):
    return lambda: function(torch.ones(2, requires_grad=True)).backward()


RESULTS = {
    "recording": lambda: recorded(telling),
    "diff": lambda: gs.diff(recorded(torch.sum), recorded(telling)),
    "comparison": lambda: gs.compare(step(torch.sum), step(telling), seconds=0.01),
    "paths": lambda: gs.compare_paths(telling, (torch.ones(2),), (torch.full([2], -1e6),)),
    "closures": lambda: gs.compare_closures({"f": telling}, torch.ones, [2], seconds=0.01),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_every_result_is_redacted_in_every_format(tmp_path, kind):
    result, picture = RESULTS[kind](), "svg" if kind == "closures" else "dot"

    def saved(**options):
        paths = (tmp_path / f"x.{suffix}" for suffix in ("md", "txt", "json", picture, "html"))
        return "".join(result.save(path, **options).read_text("utf-8") for path in paths)

    secrets = ["telltale", "x.sum() + 271828", Path(__file__).parent.as_posix()]
    shareable = saved(redact=True)
    assert [secret for secret in secrets if secret in shareable] == []
    assert "test_redaction.py" in shareable
    assert "telltale" in saved()


def trained(salary, rate):
    """Record a run whose data, rate, losses and weights all hold digits that can be looked for."""
    weight = torch.nn.Parameter(torch.zeros(()))
    optimizer = torch.optim.SGD([weight], lr=rate)
    with gs.record(values=True, memory=True) as rec:
        for target in (salary, salary, salary, float("nan")):
            optimizer.zero_grad()
            ((weight - torch.tensor(target)).abs() * torch.tensor(target).sign()).backward()
            optimizer.step()
    return rec


def everything_saved(result, folder, **options):
    """Return the text of every format that the result can be saved in, and its arrays' bytes."""
    saved = [result.save(folder / f"x.{s}", **options).read_bytes() for s in ("md", "json", "html")]
    if isinstance(result, Recording):
        saved += members(result.save(folder / "x.gscope", **options)).values()
        for suffix in ("graphml", "trace.json", "dot"):
            saved.append(result.save(folder / f"x.{suffix}", **options).read_bytes())
    return b"".join(saved)


@pytest.mark.parametrize("kind", ["recording", "diff", "divergence"])
def test_no_format_keeps_the_data_the_loss_a_setting_or_the_name_of_a_file(tmp_path, kind):
    runs = trained(8765432.0, 2.71828e-21), trained(8765432.0, 3.14159e-21)
    names = "acme/patients.gscope", "python train.py --token=hunter2"
    compare = {"diff": gs.diff, "divergence": gs.divergence}.get(kind)
    result = compare(*runs, names=names) if compare else runs[0]
    # Any digits can turn up in the middle of a measured time, so only a number's start counts.
    markers = [rb"(?<![\d.])8,?765,?432", rb"8\.[78]\d*e\+06", b"e-21"]
    markers += [re.escape(struct.pack("<d", number)) for number in (8765432.0, 2.71828e-21)]
    markers += [b"acme", b"patients", b"hunter2"]
    whole = everything_saved(result, tmp_path)
    assert any(re.search(marker, whole) for marker in markers)
    shareable = everything_saved(result, tmp_path, redact=True)
    assert [marker for marker in markers if re.search(marker, shareable)] == []


def test_a_failed_guard_of_the_compiler_keeps_no_data(tmp_path):
    torch.compiler.reset()
    model = torch.nn.Linear(4, 1)

    @torch.compile(backend="eager")
    def predict(x, patient):
        return model(x) * (2 if patient.startswith("z") else 1)

    with gs.record(model) as rec:
        for number in range(5):
            predict(torch.ones(2, 4), f"case-file-{number}").sum().backward()
    assert b"case-file" in everything_saved(rec, tmp_path)
    assert b"case-file" not in everything_saved(rec, tmp_path, redact=True)
    assert "recompilation" in [finding.kind for finding in redacted(rec).findings]


@pytest.mark.parametrize(
    ("names", "shown"),
    [(("a/run.gscope", "b/run.gscope"), ("before", "after")), (("old", "new"), ("old", "new"))],
)
def test_the_sides_stay_apart(names, shown):
    assert redacted(gs.diff(filled(), filled(), names=names)).names == shown


def test_sentences_keep_their_counts_and_places_but_no_figures():
    text = "3 parameters of `h.0` at a.py:27 didn't move in steps 4–6: loss -1.5e+03, key 'it's 7'"
    assert without_figures(text) == text.partition("-")[0] + "[left out], key [left out]"


def test_an_exception_or_a_setting_that_a_recording_mentions_is_left_out():
    recording = Recording(
        [], incomplete="it ended with KeyError('ada')", environment={"user": "ada", "rank": 1}
    )
    copy = redacted(recording)
    assert copy.incomplete == "it ended with KeyError: [left out]"
    assert copy.environment == {"rank": 1}


def test_fields_and_classes_that_nobody_listed_vanish(monkeypatch):
    @dataclass
    class Novel:
        secret: str

    recording = filled()
    monkeypatch.setitem(safe_fields.SAFE, "Finding", "kind severity")
    monkeypatch.setitem(safe_fields.SAFE, "Recompilation", "step")
    facts = [Novel("ada"), *recording.facts.of(Recompilation)]
    copy = redacted(Recording([], findings=recording.findings, facts=facts))
    assert (copy.findings[0].message, copy.findings[0].parameters) == ("[left out]", ())
    assert copy.facts == ()


# These are worked out from a result when they are read, or have a treatment of their own.
NEVER_LISTED = {
    "Location", "Column", "Options", "Trace", "Outcome", "Moment", "ParameterState", "ModuleCost",
    "Hotspot", "GraphKey", "Change", "Rewiring",
}  # fmt: skip


def test_someone_has_decided_about_every_field():
    classes = {Recording: PARTS}
    for module in pkgutil.walk_packages(_data.__path__, "graphscope._data."):
        for name, kind in vars(import_module(module.name)).items():
            if isinstance(kind, type) and name[0] != "_" and name not in NEVER_LISTED:
                names = [f.name for f in fields(kind)] if is_dataclass(kind) else []
                classes.setdefault(kind, getattr(kind, "_fields", names))
    tables = safe_fields.SAFE, safe_fields.WITHOUT_FIGURES, safe_fields.REDUCED, safe_fields.UNSAFE
    undecided = [
        f"{kind.__name__}.{name}"
        for kind, names in classes.items()
        for name in names
        if not any({name, "*"} & {*safe_fields.listed(table, kind)} for table in tables)
    ]
    assert not undecided, f"list these in _file/safe_fields.py: {', '.join(undecided)}"


def test_an_option_for_pictures_is_refused_by_other_formats(tmp_path):
    with pytest.raises(TypeError, match="with depth: this format takes only `redact`"):
        filled().save(tmp_path / "x.md", depth=1)
