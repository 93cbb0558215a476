"""Recordings for the tests of files: one made up to fill every field, and a way to compare two."""

import dataclasses
import json
import typing
import zipfile
from collections.abc import Mapping

import numpy as np

from graphscope._data.blocks import Blocks, Needless, Owner
from graphscope._data.checkpoints import Call, Checkpointable, Saves
from graphscope._data.column import Column, Floats
from graphscope._data.facts import FLOW_SUMS, Fact, FlowSums, Stretch
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.memory import Memory, OptimizerUse, PhaseStart
from graphscope._data.modules import ModuleCalls
from graphscope._data.nodes import MEASURES, Measures, Nodes, Region
from graphscope._data.parameters import ListedParameter, LossTerm, ParameterColumns
from graphscope._data.recording import DroppedSteps, Recording
from graphscope._data.step import Allocations, GraphBreak, HostRead, Step
from graphscope._data.structure import Edges, SavedTensor, Structure
from graphscope._data.time import PhaseTime
from graphscope._data.training import Mask
from graphscope._data.values import Placement, Values

FILE = "/home/ada lovelace/secret project/modèle.py"
SOURCE = "hidden = self.secret_layer(tokens)"
NEARBY = "tokens = secret_embedding(ids)"
CALLER = Location("/home/ada lovelace/secret project/train.py", 9, "secret_model(batch)")
PLACE = Location(FILE, 27, SOURCE, "In[3]", (CALLER,))


def filled():
    """A recording in which no field has its default."""
    structure = Structure(
        op=Column.of(["AccumulateGrad", "MulBackward0", "SumBackward0"]),
        module=Column.of(["", "h.0", None]),
        location=Column.of([PLACE, Location("C:\\Users\\ada\\modèle.py", 27, "\udcff"), None]),
        callers=Column.of([(CALLER,), (CALLER, CALLER), ()]),
        shapes=Column.of([((2, 3),), ((), None), None]),
        strides=Column.of([((3, 1),), None, None]),
        dtype=Column.of(["float32", "bfloat16", None]),
        parameter=Column.of(["h.0.weight", None, None]),
        arguments=Column.of([None, "dim=1", None]),
        saved=Column.of([(), (SavedTensor("self", (2, 3), "float32"),), ()]),
        edges=Edges(*np.array([[0, 0, 1], [1, 1, 2], [0, 1, 0], [0, 0, 1]], np.int32)),
    )
    columns = {name: np.array([1.0, np.nan, 2 + n]) for n, name in enumerate(MEASURES)}
    columns["gradient_norm"][0] = np.inf
    inside = Nodes(Structure.of(Column.of(["tanh"]), location=Column.of([PLACE])), Measures.of(1))
    region = Region(inside, ((0, 0),), (0,), {"h.0": "Block"})
    nodes = Nodes(structure, Measures(**columns), {1: region})
    step = Step(
        nodes=nodes,
        index=4,
        operations=Nodes(Structure.of(Column.of(["aten::mul"])), Measures.of(1)),
        passes=2,
        loss=0.75,
        iteration=2,
        phases=(PhaseTime("data", 0.25),),
        forward_seconds=0.1,
        backward_seconds=0.2,
        host_backward_seconds=0.3,
        host_forward_seconds=0.05,
        idle_seconds=0.4,
        device="cuda:1",
        module_calls={"h.0": ModuleCalls("Block", 2, 0.5)},
        graph_breaks=(GraphBreak(PLACE, "Data-dependent branching."),),
        host_reads=(HostRead(".item()", PLACE, 3),),
        forward_allocations=Allocations(5, 2**40),
        backward_allocations=Allocations(6, 7),
        error="RuntimeError: it broke",
        notes=("A note.",),
        sources={FILE: {26: f"    {NEARBY}", 27: f"    {SOURCE}"}},
        tied_names={"w": ("head.w",)},
        memory=dataclasses.replace(memory("cuda:1"), others=(memory("cpu"),)),
        values=values(),
        loss_terms=(made_up(LossTerm),),
        parameter_columns=ParameterColumns(
            (ListedParameter("h.0.weight", 6, True, "SGD"),),
            *np.array([[1], [0.5], [2], [0.1], [0.2]]),
        ),
    )
    return Recording(
        [step, dataclasses.replace(step, index=9)],
        findings=[Finding("graph_cut", "warning", "What.", "How.", (PLACE,), "Why.", ("w",), 9, 1)],
        dropped=[DroppedSteps("0123456789abcdef", 4, 5, 8, 1.5, 0.7, 3, 96)],
        ignored=[Finding("eval_mode", "note", "What.", "How.")],
        incomplete="it was stopped",
        environment={"torch": "2.6.0", "rank": 3},
        lost=("A probe failed.",),
        facts=[made_up(kind) for kind in Fact.__subclasses__()],
    )


def values():
    return Values(
        first=3,
        role=Column.of(["weight", "output"]),
        op=Column.of([None, "mul"]),
        arguments=Column.of(["", "2.0"]),
        name=Column.of(["w", None]),
        module=Column.of(["h.0", None]),
        location=Column.of([None, PLACE]),
        shape=Column.of([(2, 3), ()]),
        dtype=Column.of(["float32", "float32"]),
        placement=Column.of([Placement(1, 3, False), None]),
        **{name: np.array([False, True]) for name in ("measured", "in_backward", "opaque", "cut")},
        **{name: np.array([-1, n]) for n, name in enumerate(("update", "of", "node", "draw"))},
        sums=np.arange(24.0).reshape(2, 12),
        source=np.array([1, 3]),
        target=np.array([0, 1]),
    )


def memory(device):
    owners = Column.of([Owner("parameters", None, "h.0"), Owner("temporaries", PLACE, None)])
    times = np.array([[-np.inf, 0.1], [np.inf, 0.3], [0.05, 0.2]])
    return Memory(
        device,
        Blocks(owners, np.array([8, 2**40]), *times, np.array([False, True])),
        (PhaseStart("forward", 0.0), PhaseStart("backward", 0.25)),
        Saves(np.array([1], np.int32), *np.array([[0.1], [0.25], [0.35]])),
        (Call("h.0", 0.01, 0.2, (0,), (1,)),),
        {"h.0": Checkpointable("Block", "Cache", "it cannot", 0.5, True)},
        ran_out_at=0.2,
        batch_size=4,
        optimizers=(OptimizerUse("Adam", PLACE, True, 8),),
        needless=(Needless("old outputs", PLACE, np.array([1], np.int32)),),
        is_pretend=True,
        is_thinned=True,
    )


def made_up(kind):
    """A value of this type that is no field's default."""
    if kind in (plain := {Location: PLACE, str: "text", int: 7, float: 2.5, bool: True}):
        return plain[kind]
    if kind is Mask:
        return 1 << 70 | 1
    if kind == Floats:
        return np.array([1.5, 2.5])
    if kind is FlowSums:
        return FlowSums(("h.0.weight",), (Stretch(2, 4, 2),), 2, np.arange(1.0, FLOW_SUMS + 1))
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(
            **{
                part.name: False if part.default is True else made_up(hints[part.name])
                for part in dataclasses.fields(kind)
            }
        )
    parts = typing.get_args(kind)
    if typing.get_origin(kind) is typing.Literal:
        return parts[-1]
    return (made_up(parts[0]),) if parts[-1] is ... else made_up(parts[0])


def fields_of(value):
    """The fields of one of our classes by name, or None for anything else."""
    if isinstance(value, Recording):
        names = [name for name, part in vars(Recording).items() if isinstance(part, property)]
    elif dataclasses.is_dataclass(value):
        names = [part.name for part in dataclasses.fields(value)]
    else:
        names = getattr(value, "_fields", None)
    return names and {name: getattr(value, name) for name in names}


def contents(value):
    """All that a value holds, found without the format's help, in a form that `==` compares."""
    if isinstance(value, Column):
        return contents(value.tolist())
    if isinstance(value, np.ndarray):
        return [repr(number) for number in value.tolist()]
    if parts := fields_of(value):
        return contents(parts)
    if isinstance(value, Mapping):
        return {key: contents(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(contents, value))
    return value


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repack(path, **changes):
    """Write a file again as another program would, with other members or a changed document."""
    parts = members(path)
    document = json.loads(parts["recording.json"])
    changes.pop("edit", lambda _: None)(document)
    parts |= {"recording.json": json.dumps(document)} | changes
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return path
