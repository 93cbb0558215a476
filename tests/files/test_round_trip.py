import dataclasses
import errno
import inspect
import itertools
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

import graphscope as gs
from benchmarks import workloads
from graphscope._data.recording import Recording
from tests.files.samples import contents, fields_of, filled, members, repack


def reloaded(result, folder):
    return gs.load(result.save(folder / "run é.gscope"))


def objects_in(value):
    if parts := fields_of(value):
        yield value
        value = parts
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from objects_in(part)


def test_the_sample_leaves_no_field_at_its_default():
    """A field that is added to a class fails here, and then below until the format stores it."""
    defaulted, given = set(), set()
    for value in objects_in(filled()):
        declared = {f.name: f for f in getattr(value, "__dataclass_fields__", {}).values()}
        for name, parameter in inspect.signature(type(value)).parameters.items():
            factory = getattr(declared.get(name), "default_factory", None)
            default = factory() if callable(factory) else parameter.default
            held = contents(getattr(value, name))
            unset = held == default or (default in (None, ()) and not held)
            (defaulted if unset else given).add((type(value).__name__, name))
    assert defaulted <= given
    assert {"Recording", "Step", "Finding", "Location", "Measures"} <= {kind for kind, _ in given}


def test_every_field_comes_back(tmp_path):
    assert contents(reloaded(filled(), tmp_path)) == contents(filled())


def test_a_real_recording_comes_back_and_prints_the_same(tmp_path):
    model, forward = workloads.lstm(steps=5)
    with gs.record(model, ops=True, gradients=True) as rec:
        for _ in range(3):
            forward().backward()
    loaded = reloaded(rec, tmp_path)
    assert contents(loaded) == contents(rec)
    assert str(loaded) == str(rec)
    assert gs.diff(rec, loaded).identical


def test_steps_still_share_their_structure_and_sources(tmp_path):
    first, second = reloaded(filled(), tmp_path).steps
    assert first.nodes.structure is second.nodes.structure
    assert first.sources is second.sources


def test_a_step_saves_as_a_recording_of_one_step(tmp_path):
    step = gs.snapshot(torch.ones(2, requires_grad=True).sin())
    assert contents(reloaded(step, tmp_path).steps) == contents([step])


def test_a_step_without_nodes_and_a_recording_without_steps_come_back(tmp_path):
    with gs.record() as rec:
        pass
    assert contents(reloaded(rec, tmp_path)) == contents(rec)
    assert reloaded(Recording([]), tmp_path).steps == []


def test_an_infinite_time_comes_back(tmp_path):
    step = dataclasses.replace(filled().steps[0], idle_seconds=float("inf"))
    assert reloaded(step, tmp_path).steps[0].idle_seconds == float("inf")


def test_a_diff_is_no_recording(tmp_path):
    step = filled().steps[0]
    with pytest.raises(ValueError, match="not a Diff"):
        gs.diff(step, step).save(tmp_path / "diff.gscope")


def test_keys_and_members_from_a_later_release_are_passed_over(tmp_path):
    def add(document):
        for entry in (document, *document["steps"], *document["structures"], *document["findings"]):
            entry["novelty"] = {"of": [1]}

    path = repack(filled().save(tmp_path / "a.gscope"), edit=add, novelty=b"more")
    assert contents(gs.load(path)) == contents(filled())


def test_keys_that_an_earlier_release_lacked_take_their_defaults(tmp_path):
    def drop(document):
        del document["dropped"], document["steps"][0]["notes"], document["structures"][0]["dtype"]

    loaded = gs.load(repack(filled().save(tmp_path / "a.gscope"), edit=drop))
    assert (loaded.dropped, loaded.steps[0].notes, loaded.steps[0].nodes[0].dtype) == ([], (), None)


def test_the_file_holds_no_tensor_values(tmp_path):
    weight = torch.rand(64, requires_grad=True)
    with gs.record(ops=True, gradients=True) as rec:
        (weight * weight).sum().backward()
    raw = b"".join(members(rec.save(tmp_path / "a.gscope")).values())
    for value in weight.detach().numpy():
        assert value.astype("f8").tobytes() not in raw
        assert value.tobytes() not in raw
        assert str(float(value)).encode() not in raw


def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = filled().save(tmp_path / "a.gscope")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        Recording([]).save(path)
    assert contents(gs.load(path)) == contents(filled())
    assert list(tmp_path.iterdir()) == [path]


def test_a_kill_while_writing_leaves_the_earlier_file_whole(tmp_path):
    path = filled().save(tmp_path / "a.gscope")
    program = (
        "import os, sys, zipfile, graphscope as gs\n"
        "step = gs.load(sys.argv[1]).steps[0]\n"
        "zipfile.ZipFile.close = lambda _: os._exit(9)\n"
        "step.save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", program, path], check=False).returncode == 9
    assert len(gs.load(path).steps) == 2


def test_ops_can_be_read_without_graphscope_as_the_manual_describes(tmp_path):
    with zipfile.ZipFile(filled().save(tmp_path / "run.gscope")) as archive:
        document, raw = json.loads(archive.read("recording.json")), archive.read("arrays.bin")
    starts = [0, *itertools.accumulate(document["arrays"])]
    column = document["structures"][document["steps"][0]["nodes"]["structure"]]["op"]
    codes = np.frombuffer(raw[starts[column["codes"]] : starts[column["codes"] + 1]], "<i4")
    assert [column["values"][code] for code in codes] == [n.op for n in filled().steps[0].nodes]
