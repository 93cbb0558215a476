"""Runs torch's own samples of its differentiable operators plainly, and again under `record()`.

    python -m tests.zoo.operators                   # every sample of every operator
    python -m tests.zoo.operators --part 60         # a seeded choice of operators and samples
    python -m tests.zoo.operators prod linalg.svd   # these operators

It needs a process of its own: importing torch's samples freezes `torch.backends` for good.
"""

import argparse
import random
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import torch
from torch import nn
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

import graphscope as gs
from tests.zoo.bits import bits, random_state, seed_everything

OPTIONS = ({}, {"ops": True, "gradients": True})
SAMPLES_IN_A_PART = 4


class Operator(nn.Module):
    def __init__(self, function, in_place):
        super().__init__()
        self.function, self.in_place = function, in_place

    def forward(self, first, *args, **kwargs):
        outputs = self.function(first.clone() if self.in_place else first, *args, **kwargs)
        return outputs, [output for output in tree_leaves(outputs) if needs_gradient(output)]


class Run(NamedTuple):
    results: dict
    true_kinds: set
    """The findings that the sample deserves, by what the run itself shows."""
    recording: gs.Recording | None


def needs_gradient(value):
    return isinstance(value, torch.Tensor) and value.requires_grad


def fresh_leaf(value):
    """A copy with the same strides, since some operators write to their arguments."""
    if not isinstance(value, torch.Tensor):
        return value
    copy = value.detach()
    if copy.layout == torch.strided:
        place = copy.untyped_storage().clone(), copy.storage_offset(), copy.shape, copy.stride()
        copy = copy.new_empty(0).set_(*place)
    return copy.requires_grad_(value.requires_grad)


def run(operator, sample, options=None):
    sample = sample.transform(fresh_leaf)
    inputs = tree_leaves([sample.input, sample.args, sample.kwargs])
    seed_everything(0)
    results = {}
    with nullcontext() if options is None else gs.record(operator, **options) as recording:
        try:
            results["outputs"], roots = operator(sample.input, *sample.args, **sample.kwargs)
            if roots:
                torch.autograd.backward(roots, [torch.randn_like(root) for root in roots])
        except Exception as error:
            results["error"] = error
    gradients = [tensor.grad for tensor in inputs if needs_gradient(tensor)]
    return Run(
        {
            "outputs": bits(results.get("outputs")),
            "exceptions": str(results.get("error")).partition("\n")[0],
            "inputs": bits(inputs),
            "gradients": bits(gradients),
            "random states": random_state(),
        },
        true_kinds(inputs, [g.to_dense() for g in gradients if g is not None]),
        recording,
    )


def true_kinds(inputs, gradients):
    """Torch's samples are drawn beside poles, and pair a column with a row to test broadcasting."""
    shapes = {tensor.shape for tensor in inputs if isinstance(tensor, torch.Tensor)}
    is_true = {
        "nan_gradient": not all(g.isfinite().all() for g in gradients),
        "exploding_gradient": any((g.abs() > 1e4).any() for g in gradients),
        "silent_broadcast": len({shape.numel() for shape in shapes}) < len(shapes),
    }
    return {kind for kind in is_true if is_true[kind]}


def varies_by_itself(operator, sample, plain, runs):
    """Whether results differ, and plain runs differ among themselves too, as `lstsq`'s do."""
    if all(recorded.results == plain.results for recorded in runs):
        return False
    return any(run(operator, sample).results != plain.results for _ in range(50))


def problems_of(plain, runs):
    for options, recorded in zip(OPTIONS, runs, strict=True):
        for problem in run_problems(plain, recorded):
            yield f"{problem} with record({', '.join(f'{name}=True' for name in options)})"
    if not gs.diff(*(recorded.recording for recorded in runs)).identical:
        yield "two runs do not diff as identical"


def run_problems(plain, recorded):
    for name, value in plain.results.items():
        if recorded.results[name] != value:
            yield f"the {name} differ"
    recording = recorded.recording
    if recording.incomplete:
        yield f"the recording is incomplete ({recording.incomplete})"
    for finding in recording.findings:
        # Torch's samples draw any numbers as targets, also where a loss takes probabilities.
        has_wild_target = finding.kind == "broken_contract" and "as its target" in finding.message
        if not has_wild_target and finding.kind not in plain.true_kinds:
            yield f"false finding ({finding.kind}: {finding.message})"
    ops = [node for step in recording.steps for node in step.nodes if node.op != "AccumulateGrad"]
    if unplaced := [node.op for node in ops if node.module is None or node.line is None]:
        yield f"no module or line for {', '.join(unplaced)}"


def variants(info):
    yield info.full_name, Operator(info.op, in_place=False)
    if info.inplace_variant and info.supports_inplace_autograd:
        yield f"{info.full_name} (in place)", Operator(info.inplace_variant, in_place=True)


def numbered_samples(info, most):
    """Real samples, or complex ones where the operator takes nothing else."""
    supported = info.supported_backward_dtypes("cpu")
    dtype = next((d for d in (torch.float32, torch.complex64) if d in supported), None)
    if dtype is None:
        return []
    seed_everything(0)
    samples = list(enumerate(info.sample_inputs("cpu", dtype, requires_grad=True)))
    return random.Random(0).sample(samples, min(most, len(samples))) if most else samples


def check(info, most, tally, folder):
    """Yield a line for each problem, and draw the operator's first graph."""
    samples = numbered_samples(info, most)
    tally["operators" if samples else "operators with no samples for a CPU"] += 1
    drawn = False
    for name, operator in variants(info):
        for number, sample in samples:
            if operator.in_place and sample.broadcasts_input:
                continue
            plain = run(operator, sample)
            runs = [run(operator, sample, options) for options in OPTIONS]
            tally["samples"] += 1
            tally["samples that raise with and without record()"] += (
                plain.results["exceptions"] != "None"
            )
            if varies_by_itself(operator, sample, plain, runs):
                tally[f"samples of {name} that vary without record(), left out"] += 1
                continue
            for problem in problems_of(plain, runs):
                yield f"{name}, sample {number}: {problem}"
            if not drawn and runs[-1].recording.steps[-1].nodes:
                drawn = True
                tally["pictures"] += 1
                if problem := drawing_problem(runs[-1].recording, folder / "operator.svg"):
                    yield f"{name}, sample {number}: {problem}"


def drawing_problem(recording, path):
    try:
        ElementTree.parse(recording.save(path))
    except Exception as error:
        return f"the picture is not drawn ({error!r})"
    return None


def chosen_operators(parser, arguments):
    operators = {info.full_name: info for info in op_db if info.supports_autograd}
    if unknown := set(arguments.names) - set(operators):
        parser.error(f"torch has no differentiable operator named {', '.join(sorted(unknown))}")
    names = list(arguments.names)
    if arguments.part:
        names += random.Random(arguments.seed).sample(sorted(operators), arguments.part)
    return [operators[name] for name in dict.fromkeys(names or operators)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help="operators to run (default: all)")
    parser.add_argument("--part", type=int, metavar="N", help="N operators, a few samples each")
    parser.add_argument("--seed", type=int, default=0, help="picks the operators of --part")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # Many samples exercise what torch deprecates.
    tally = Counter(problems=0)
    with tempfile.TemporaryDirectory() as folder:
        for info in chosen_operators(parser, arguments):
            for problem in check(info, arguments.part and SAMPLES_IN_A_PART, tally, Path(folder)):
                print(problem, flush=True)
                tally["problems"] += 1
    print("\n".join(f"{name}: {count}" for name, count in sorted(tally.items())))
    return 1 if tally["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
