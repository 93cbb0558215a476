"""Made-up ranks, whose values are spelled out, for trying rules without running a job."""

import numpy as np

from graphscope._data.column import Column
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._data.values import PROJECTIONS, Values
from graphscope._ranks.job import as_runs
from graphscope._values.run import Run
from tests.findings.made_up import step

_LABELS = {"op": None, "arguments": "", "name": None, "module": "", "placement": None}
_NUMBERS = {"measured": True, "in_backward": False, "opaque": False, "cut": False}
_NUMBERS |= {"update": 0, "node": -1, "draw": 0}


def line(number):
    return Location("train.py", number)


def sums_of(numbers):
    x = np.ravel(numbers).astype(float)
    signs = np.random.default_rng(0).choice([-1, 1], (PROJECTIONS, len(x)))
    return np.array([x.sum(), abs(x).sum(), x @ x, x @ abs(x), *(signs @ x)])


def entry(key, role, numbers, *inputs, **labels):
    """Spell one tensor. Its `inputs` and `of` are the keys of earlier ones, the latest of each."""
    usual = _LABELS | _NUMBERS | {"dtype": "float32", "shape": np.shape(numbers), "location": None}
    fields = usual | {"key": key, "role": role, "inputs": inputs, "of": None} | labels
    return fields | {"sums": sums_of(numbers) * fields["measured"]}


def rank(*steps, facts=(), **fields):
    """Make a recording with these entries in each step. A step that is None has no values."""
    made, numbers, count = [], {}, 0
    for index, entries in enumerate(steps):
        edges, owners = [], []
        for row, each in enumerate(entries or ()):
            edges += [(numbers[key], row) for key in each["inputs"]]
            owners.append(numbers.get(each["of"], -1))
            numbers[each["key"]] = count + row
        values = entries and _values(entries, count, edges, owners)
        made.append(step("a Sum", index=index, values=values))
        count += len(entries or ())
    return Recording(made, facts=facts, **fields)


def _values(entries, first, edges, owners):
    source, target = np.array(edges, np.int64).reshape(-1, 2).T
    labels = (*_LABELS, "role", "dtype", "shape", "location")
    columns = {name: Column.of([each[name] for each in entries]) for name in labels}
    columns |= {name: np.array([each[name] for each in entries]) for name in (*_NUMBERS, "sums")}
    return Values(first, of=np.array(owners), source=source, target=target, **columns)


def numbered(*ranks):
    for number, recording in enumerate(ranks):
        recording.environment.update(rank=number, world_size=len(ranks))
    return list(ranks)


def job(*ranks):
    (whole,) = as_runs(numbered(*ranks))
    return whole


def rows(*ranks):
    """Return the values of the job that these ranks make up."""
    return Run(job(*ranks).steps).rows
