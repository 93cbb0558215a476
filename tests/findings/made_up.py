"""Made-up recordings, for trying a rule on each side of an exception without running torch."""

import re

import numpy as np
import pytest

from graphscope._data.column import Column
from graphscope._data.facts import Parameter
from graphscope._data.location import Location
from graphscope._data.nodes import Measures, Nodes
from graphscope._data.ops import LEAF
from graphscope._data.parameters import ListedParameter, ParameterColumns
from graphscope._data.recording import Recording
from graphscope._data.step import Step
from graphscope._data.structure import Edges, SavedTensor, Structure, line_columns
from graphscope._data.training import EVERYONE, Event, OptimizerHistory, TrainingLog
from graphscope._findings.rules import RULES

HERE, THERE = Location("train.py", 1), Location("train.py", 2)
A, B, X = 1, 2, 4
"""The masks of two weights, and of an input that requires grad."""
LEAVES = Parameter("a", (4, 4)), Parameter("b", (4, 4)), Parameter(None, (4,))

_NODE = re.compile(r"([\w.]+)(?:\((.*)\))?(?:\[(.*)\])?(?:=([^:]+))?(.*)")


def cases(*rows):
    """Run a test with each row as its `change` and `expected`."""
    return pytest.mark.parametrize(("change", "expected"), rows)


def step(text, ratio=1e-9, **fields):
    """Spell a graph as `Op(inputs)[shape]=norm`, with any of `:half`, `:saves` and `:bad` after it.

    A word in lower case is a parameter, and `_` is a leaf without a name. Inputs are rows, which
    count back if they are negative, or `_` for data. By default a node takes the row before it, is
    4x4, and gets a gradient of norm 1. Each row is on the line of its number. Every parameter is
    updated by `ratio` of its norm.
    """
    words, inputs, sizes, norms, traits = zip(
        *(_NODE.fullmatch(word).groups() for word in text.split()), strict=True
    )
    edges = [
        (int(source) % row, row, slot, 0)
        for row, word in enumerate(words)
        if word[0].isupper()
        for slot, source in enumerate((inputs[row] or "-1").split(","))
        if source != "_"
    ]
    shapes = [(4, 4) if size is None else (*map(int, re.findall(r"\d+", size)),) for size in sizes]
    saved = [
        (SavedTensor("other", shape, "float32"),) * ("saves" in own)
        for shape, own in zip(shapes, traits, strict=True)
    ]
    structure = Structure.of(
        Column.of([f"{word}Backward0" if word[0].isupper() else LEAF for word in words]),
        Edges(*np.array(edges, np.int32).reshape(-1, 4).T),
        parameter=Column.of([word if word[0].islower() else None for word in words]),
        shapes=Column.of([(shape,) for shape in shapes]),
        dtype=Column.of(["float16" if "half" in own else "float32" for own in traits]),
        saved=Column.of(saved),
        **line_columns([Location("model.py", row) for row in range(len(words))]),
    )
    norms = np.array([float(norm or 1) for norm in norms])
    finite = np.array(["bad" not in own for own in traits], float)
    named = [row for row, word in enumerate(words) if word[0].islower()]
    columns = ParameterColumns.of(
        tuple(ListedParameter(words[row], 16, True, "Adam") for row in named),
        gradient_norm=norms[named],
        update_ratio=np.full(len(named), ratio),
    )
    nodes = Nodes(structure, Measures.of(len(words), gradient_norm=norms, finite=finite))
    return Step(nodes, **{"passes": 1, "parameter_columns": columns} | fields)


def log(text, leaves=LEAVES, **fields):
    """Spell events as `what:leaves`, and then any of `:trait`, `:=value`, `:@line` and `:#10`.

    The last lists optimizers by number, which by default are 0 for `a` and 1 for `b`. An underscore
    stands for a space. Equal words are on one line, unless they give another.
    """
    events, lines, time = [], {}, 0
    for word in text.split():
        what, letters, *extras = word.replace("_", " ").split(":")
        marked = {extra[0]: extra[1:] for extra in extras}
        time += what in ("backward", "step", "loaded")
        mask = EVERYONE if letters == "*" else sum(1 << "abx".index(each) for each in letters)
        line = lines.setdefault(marked.get("@", word), len(lines) + 10)
        numbers = marked.get("#") or [n for n, letter in enumerate("ab") if letter in letters]
        event = Event(
            what,
            mask,
            (Location("train.py", line),),
            traits=tuple(extra for extra in extras if extra[0].isalpha()),
            value=float(marked["="]) if "=" in marked else None,
            detail="dropout",
            optimizers=tuple(map(int, numbers)),
            time=time,
        )
        events.append(event)
    return TrainingLog(leaves, tuple(events), **{"has_trained": True} | fields)


def optimizer(number=0, parameters=A, updates=5, **fields):
    usual = {"is_standard": True, "built_at": HERE, "trainable": parameters}
    usual |= {"watched_updates": updates, "applied": parameters if updates else 0}
    return OptimizerHistory(
        number, "Adam", parameters=parameters, updates=updates, **usual | fields
    )


def found(kind, *facts, steps=()):
    return list(RULES[kind].find(Recording(steps, facts=facts)))


def severities(kind, *facts, steps=()):
    return " ".join(finding.severity for finding in found(kind, *facts, steps=steps))
