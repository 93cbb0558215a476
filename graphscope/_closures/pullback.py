"""`pullback()`, `gradient()` and `withgradient()`: Zygote's interface, on PyTorch."""

from contextlib import nullcontext
from numbers import Real
from typing import Any

from torch import Tensor

from graphscope._capture import WatchedCall
from graphscope._closures import cotangents, trees
from graphscope._closures.arguments import Arguments
from graphscope._closures.evaluation import Evaluation, Function, call, check_function, name_of
from graphscope._closures.nesting import MEASURED
from graphscope._data.step import Step


def pullback(f: Function, /, *args: Any, captured: bool = False) -> tuple[Any, "Pullback"]:
    """Call `f(*args)`; return its value, and a function from a cotangent to the gradients.

        y, back = gs.pullback(lambda f, g, n: [f * g * i for i in range(n)], 9.0, 12.0, 100)
        df, dg, dn = back([7.0] * 100)      # dn is None
        print(back.step)                    # the graph, and the time of each node

    Arguments, outputs and cotangents may be nested lists, tuples, dicts or dataclasses. Floating
    tensors are differentiated, and so are Python floats, which `f` receives as float64 tensors.
    All else passes through. What is unused or not differentiable gets None. Your tensors and their
    `.grad` stay as they are, and the results have no history unless an outer pullback needs it.

    Args:
        captured: add a last item to the gradients, a dict of those of the tensors that `f`
            captures and of the parameters of the modules that it is, captures or is passed.
    """
    check_function(f)
    watch = None if MEASURED.get() else WatchedCall()
    evaluation = Evaluation(f, Arguments(args), captured=captured, run=watch.run if watch else call)
    return evaluation.value(), Pullback(name_of(f), evaluation, watch)


def gradient(f: Function, /, *args: Any, captured: bool = False) -> tuple[Any, ...]:
    """Return the gradients of a function with a real scalar output, one for each argument.

        dx, dn = gs.gradient(lambda x, n: x**n, 2.0, 3)     # 12 and None

    Arguments and `captured` are as for `pullback`. Nothing is recorded.
    """
    return withgradient(f, *args, captured=captured)[1]


def withgradient(f: Function, /, *args: Any, captured: bool = False) -> tuple[Any, tuple[Any, ...]]:
    """Return the value of `f(*args)` and what `gradient` gives, from one call of `f`."""
    check_function(f)
    evaluation = Evaluation(f, Arguments(args), captured=captured)
    _check_real_scalar(evaluation.output)
    return evaluation.value(), evaluation.pull(cotangents.ones_like(evaluation.output))


class Pullback:
    """Call it with a cotangent, as often as you like. It keeps the graph alive."""

    def __init__(self, name: str, evaluation: Evaluation, watch: WatchedCall | None) -> None:
        self._name, self._evaluation, self._watch = name, evaluation, watch

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        evaluation = self._evaluation
        seeds = list(cotangents.seeds(evaluation.output, cotangent))
        with self._watch.timing(evaluation.tensors) if self._watch else nullcontext():
            gradients = evaluation.gradients(seeds, evaluation.sources)
        return evaluation.arranged(gradients)

    @property
    def step(self) -> Step:
        """The graph behind the output, with the times of the latest call if there has been one."""
        if self._watch is None:
            raise RuntimeError("pullbacks have no step while compare_closures() is measuring them")
        return self._watch.step(self._evaluation.tensors)

    def __repr__(self) -> str:
        return f"<Pullback of {self._name}>"


def _check_real_scalar(output: object) -> None:
    if isinstance(output, Tensor) and output.numel() == 1:
        if not output.is_complex():
            return
        found = "a complex number"
    elif isinstance(output, Real):
        return
    else:
        found = trees.described(output)
    error = ValueError if isinstance(output, Tensor) else TypeError
    raise error(
        f"a gradient needs a real scalar output, but the function returned {found}. Reduce it to "
        "one number, or use `y, back = gs.pullback(f, ...)` and give `back` a cotangent."
    )
