"""`check_rule()`: is this hand-written derivative right?"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.gradcheck import gradcheck

from graphscope._closures import trees
from graphscope._closures.agreement import (
    EXACT,
    Named,
    gradients_by_name,
    mismatch,
    tolerance_for,
    value_mismatch,
)
from graphscope._closures.arguments import (
    Arguments,
    Constant,
    Number,
    argument_names,
    is_differentiable,
)
from graphscope._closures.captures import captures_of
from graphscope._closures.cotangents import RandomCotangent, ones_like
from graphscope._closures.evaluation import Evaluation, Function, check_function, name_of
from graphscope._closures.nesting import measuring, with_history
from graphscope._compare.random_state import RandomState
from graphscope._data.rule_check import Check, RuleCheck
from graphscope._data.words import listing

_COTANGENTS = 3
# In `gradcheck`, each element of the inputs costs two calls, and each of the outputs a pass. Beyond
# this many, one random direction stands for them all.
_MOST_ELEMENTS = 200

_Verdict = tuple[Any, ...]


def check_rule(
    rule: type[torch.autograd.Function] | Function, reference: Function, /, *args: Any
) -> RuleCheck:
    """Check a custom `autograd.Function` against the plain function and finite differences.

        result = gs.check_rule(Softplus, lambda x: x.exp().log1p(), torch.randn(5))
        print(result)       # each check, and what to do about those that failed
        assert result       # it is true if none did

    Args:
        rule: the Function, or a function that applies it.
        reference: computes the same from ordinary operations, for autograd to differentiate.
        args: where to check them, treated as by `pullback`. Avoid kinks, such as 0 for `abs`.
            Beside tensors, a Python float to which the rule gives no gradient is a constant.
    """
    is_class = isinstance(rule, type) and issubclass(rule, torch.autograd.Function)
    function: Function = rule.apply if is_class else rule  # type: ignore[union-attr]
    check_function(function, "the rule")
    check_function(reference, "the reference")
    if not any(is_differentiable(leaf) for _, leaf in trees.leaves(args)):
        raise ValueError(
            "no argument is differentiable, so there is nothing to check. Pass floating tensors "
            "or Python floats after the reference: check_rule(rule, reference, x)."
        )
    with measuring():
        args = _with_constants(function, reference, args)
        checks = tuple(_Examination(function, reference, args).checks())
    return RuleCheck(name_of(function), name_of(reference), checks)


def _with_constants(rule: Function, reference: Function, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Mark the Python floats to which the rule gives no gradient as settings.

    In `apply(x, 0.5)`, autograd asks for no gradient of the 0.5, so a rule may well lack one.
    """
    floats = [position for position, value in enumerate(args) if isinstance(value, float)]
    if not floats or not any(map(is_differentiable, trees.tensors_of(args))):
        return args
    try:
        _evaluated(reference, args)
        evaluation = _evaluated(rule, args)
        gradients = evaluation.pull(ones_like(evaluation.output))
        floats = [position for position in floats if gradients[position] is None]
    except TypeError:  # They go where only plain floats can.
        pass
    except Exception:  # The checks will meet it again, and say whose it is.
        return args
    return tuple(Constant(value) if at in floats else value for at, value in enumerate(args))


class _Examination:
    """Runs the checks. What the reference raises goes to the caller, and the rule's fails a check.

    Each check returns whether it passed, what it found and, if it failed, the fix.
    """

    def __init__(self, rule: Function, reference: Function, args: tuple[Any, ...]) -> None:
        self._rule, self._reference, self._args = rule, reference, args
        self._names = argument_names(reference, len(args))
        expected = _evaluated(reference, args)
        self._output, self._tolerance = expected.output, tolerance_for(args, expected.output)
        self._wanted = [self._pulled(expected, seed) for seed in range(_COTANGENTS)]
        # All that requires grad behind the reference, apart from its arguments.
        captured = {
            c.name: c.tensor for c in captures_of(reference, args) if c.tensor.requires_grad
        }
        known = {*map(id, captured.values()), *map(id, expected.sources)}
        for leaf in expected.graph_leaves():
            if id(leaf) not in known:
                captured.setdefault(trees.described(leaf), leaf)
        self._captured = captured
        self._wanted_of_captured = self._of_captured(expected)

    def checks(self) -> Iterator[Check]:
        checks = {
            "value": self._value,
            "gradients": self._gradients,
            "finite differences": self._finite_differences,
            "repeated call": self._repeated_call,
            "captured tensors": self._captured_tensors,
        }
        for name, check in checks.items():
            try:
                yield Check(name, *check())
            except Exception as error:
                yield Check(name, False, f"the rule raised {type(error).__name__}: {_text(error)}")
                if name in ("value", "gradients"):  # The others would only raise the same.
                    return

    def _value(self) -> _Verdict:
        if problem := value_mismatch(self._output, self._run().output, self._tolerance):
            return False, problem, "make forward compute what the reference does."
        return True, "the same as the reference's"

    def _gradients(self) -> _Verdict:
        for seed, wanted in enumerate(self._wanted):
            if problem := mismatch(wanted, self._pulled(self._run(), seed), self._tolerance):
                fix = "backward must return, for each input, the cotangent times the derivative."
                return False, problem, fix
        detail = f"the same as the reference's for {_COTANGENTS} random cotangents"
        named = zip(self._names, self._args, strict=True)
        if constants := [name for name, value in named if isinstance(value, Constant)]:
            detail += f", with {listing(constants)} held constant"
        return True, detail

    def _finite_differences(self) -> _Verdict:
        """Run `gradcheck` in float64, and blame the rule only where the reference passes it."""
        wide = trees.mapped(_widened, self._args, share=True)
        try:
            output = _evaluated(self._rule, wide).output
        except Exception as error:
            return None, f"the rule does not run in float64: {_text(error)}"
        if tolerance_for(output) > EXACT:
            return None, "they need float64, which the rule does not compute in"
        if (problem := _gradcheck(self._rule, wide)) is None:
            return True, "gradcheck passes in float64"
        if _gradcheck(self._reference, wide) is not None:
            return (
                None,
                "the reference fails gradcheck too, as at a kink; try other inputs",
            )
        return False, f"gradcheck: {problem}", "make backward the derivative of forward."

    def _repeated_call(self) -> _Verdict:
        """Check that backward changes no cotangent, and gives the same each time."""
        evaluation = self._run()
        lent = RandomCotangent().seeds(evaluation.output)
        first = self._copied(evaluation.pull(lent))
        pairs = zip(lent, RandomCotangent().seeds(evaluation.output), strict=True)
        if not all(torch.equal(used[1], fresh[1]) for used, fresh in pairs):
            fix = "other nodes may share it, so write `grad * x` for `grad.mul_(x)`."
            return False, "backward changes its cotangent in place", fix
        if problem := mismatch(first, self._pulled(evaluation), self._tolerance):
            fix = "backward must leave ctx and the saved tensors as it found them."
            return False, f"on a second call of backward, {problem}", fix
        with suppress(Exception):  # The other arguments may lie outside the function's domain.
            _evaluated(self._rule, trees.mapped(_shrunk, self._args))
        if problem := mismatch(first, self._pulled(evaluation), self._tolerance):
            fix = "keep what backward needs on ctx, not in the class, a closure or a global."
            return False, f"after another call of forward, {problem}", fix
        return True, "backward gives the same again, also after another forward"

    def _captured_tensors(self) -> _Verdict:
        evaluation = self._run()
        wanted, actual = self._wanted_of_captured, self._of_captured(evaluation)
        used = [name for name in wanted if wanted[name] is not None]
        missing = (name for name in used if actual[name] is None)
        if dropped := [name for name in missing if not _has_copy(self._captured[name], evaluation)]:
            fix = "a Function differentiates only its inputs, so pass each of these to apply()."
            return False, f"the rule drops the gradient of {listing(dropped)}", fix
        for name, gradient in actual.items():
            ours, theirs = (gradients_by_name([name], [g]) for g in (wanted[name], gradient))
            if gradient is not None and (problem := mismatch(ours, theirs, self._tolerance)):
                return False, problem, "pass it to apply(), and return its gradient."
        return True, f"it differentiates {listing(used)}" if used else "none requires grad"

    def _run(self) -> Evaluation:
        return _evaluated(self._rule, self._args)

    def _of_captured(self, evaluation: Evaluation) -> Named:
        seeds = RandomCotangent().seeds(evaluation.output)
        gradients = evaluation.gradients(seeds, [*self._captured.values()])
        return dict(zip(self._captured, gradients, strict=True))

    def _pulled(self, evaluation: Evaluation, seed: int = 0) -> Named:
        return self._copied(evaluation.pull(RandomCotangent(seed).seeds(evaluation.output)))

    def _copied(self, gradients: tuple[Any, ...]) -> Named:
        """Name copies of the gradients. A rule may return a buffer that it later overwrites."""
        copies = trees.mapped(lambda leaf: None if leaf is None else leaf.clone(), gradients)
        return gradients_by_name(self._names, copies)


def _evaluated(function: Function, args: tuple[Any, ...]) -> Evaluation:
    """Call a function, and put the random state back so that the next call draws the same."""
    with RandomState():
        return Evaluation(function, Arguments(args))


def _gradcheck(function: Function, args: tuple[Any, ...]) -> str | None:
    """Run torch's `gradcheck` on a function of nested arguments, and return its complaint."""

    def flat(*inputs: Tensor) -> tuple[Tensor, ...]:
        remaining = iter(inputs)

        def replaced(value: Any) -> Any:
            if not is_differentiable(value):
                return value
            copy = next(remaining).clone()
            return copy if isinstance(value, Tensor) else copy.as_subclass(Number)

        with RandomState():
            return (*trees.tensors_of(function(*trees.mapped(replaced, args, share=True))),)

    try:
        with with_history(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            inputs = [x.detach().requires_grad_() for x in Arguments(args).copies]
            elements = sum(tensor.numel() for tensor in (*inputs, *flat(*inputs)))
            gradcheck(flat, inputs, nondet_tol=1e-10, fast_mode=elements > _MOST_ELEMENTS)
    except Exception as error:
        return _text(error)
    return None


def _widened(value: Any) -> Any:
    """Return a floating tensor in double precision, which Python's floats have already."""
    if isinstance(value, Tensor) and is_differentiable(value):
        return value.to(torch.complex128 if value.is_complex() else torch.float64).contiguous()
    return value


def _shrunk(value: Any) -> Any:
    return value * 0.75 if is_differentiable(value) else value


def _has_copy(tensor: Tensor, evaluation: Evaluation) -> bool:
    """Return whether a rule uses its own copy of a weight that the reference captures."""
    passed = set(map(id, evaluation.sources))
    others = (leaf for leaf in evaluation.graph_leaves() if id(leaf) not in passed)
    return any(leaf.dtype == tensor.dtype and torch.equal(leaf, tensor) for leaf in others)


def _text(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(",.")
