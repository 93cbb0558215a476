"""Made-up recordings, for trying a rule on each side of an exception without running torch."""

from graphscope._data.facts import Parameter
from graphscope._data.location import Location
from graphscope._data.recording import Recording
from graphscope._data.training import EVERYONE, Event, OptimizerHistory, TrainingLog
from graphscope._findings.rules import RULES

HERE, THERE = Location("train.py", 1), Location("train.py", 2)
A, B, X = 1, 2, 4
"""The masks of two weights, and of an input that requires grad."""
LEAVES = Parameter("a", (4, 4)), Parameter("b", (4, 4)), Parameter(None, (4,))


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
