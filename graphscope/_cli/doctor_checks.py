"""What `graphscope doctor` and the device tests check. Each check holds us against plain torch.

A check takes a device and returns what it saw, or raises `Failure` or `CannotTell`.
"""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

import graphscope as gs
from graphscope._capture import wait_for_devices
from graphscope._data.words import duration, size

STEPS = 4
# Wide enough that each activation is sampled, and not read whole.
WIDTH = 256
# Times differ by the engine's start and end, and peaks by the allocator's rounding.
TIME_TOLERANCE, MEMORY_TOLERANCE = 0.15, 0.02
# A product that takes this long dwarfs the cost of launching and timing it.
_PRODUCT_SECONDS, _MOST_WIDTH = 0.005, 8192

Block = Callable[[nn.Module], AbstractContextManager[Any]]
Program = Callable[[Block], list[Tensor]]
"""It trains a new model inside a block, and returns the tensors that must not depend on that."""


class Failure(Exception):
    """Recording got something wrong."""


class CannotTell(Exception):
    """Torch alone cannot run the check's program here, so it says nothing about recording."""


def chosen_device(name: str | None) -> torch.device:
    """Return the device of this name, or else the accelerator, or else the CPU."""
    default = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    try:
        device = torch.ones(1, device=name or default).device
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"torch cannot use the device {name or default}: {reason}") from None
    if device.type == "cuda":  # Graphs are captured on the current device.
        torch.cuda.set_device(device)
    return device


def checks_for(device: torch.device) -> dict[str, Callable[[torch.device], str]]:
    """Return the checks that apply to a device. Captures come last: a spoiled one spoils more."""
    checks: dict[str, Callable[[torch.device], str]]
    checks = {"results": results, "values": values, "compiled code": compiled_code}
    if device.type != "mps":  # It has host times, and torch keeps no peak for it.
        checks |= {"times": times, "memory peak": memory_peak}
    if device.type == "cuda":
        checks |= {"waits": waits, "graph capture": graph_capture, "reduce-overhead": cuda_graphs}
    return checks


# The checks


def results(device: torch.device) -> str:
    """Train with dropout under each kind of recording, and compare the weights bit for bit."""
    program = partial(_train, device, nn.Dropout())
    return _keeps_bits(program, {}, {"ops": True}, {"values": True, "memory": True})


def values(device: torch.device) -> str:
    """Change one module of a model, and see that `divergence` blames it."""
    runs = (partial(_train, device, middle, nullcontext) for middle in (nn.GELU(), nn.SiLU()))
    blamed = gs.divergence(*runs).module
    if blamed != "1":
        raise Failure(f"module 1 was changed, but divergence blames {blamed}")
    return "divergence finds the module that was changed"


def compiled_code(device: torch.device) -> str:
    return _keeps_bits(partial(_train, device, nn.GELU(), backend="aot_eager"), {"values": True})


def cuda_graphs(device: torch.device) -> str:
    return _keeps_bits(partial(_train, device, nn.GELU(), mode="reduce-overhead"), {"values": True})


def graph_capture(device: torch.device) -> str:
    def program(block: Block) -> list[Tensor]:
        model, batch = _model(device, nn.GELU())
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with block(model):
            with torch.cuda.stream(side):  # A capture needs its warm-up on a side stream.
                for _ in range(STEPS):
                    model(batch).square().mean().backward()
            model.zero_grad()
            with torch.cuda.graph(graph):
                model(batch).square().mean().backward()
            graph.replay()
        return [weight.grad.clone() for weight in model.parameters() if weight.grad is not None]

    return _keeps_bits(program, {}, {"values": True})


def waits(device: torch.device) -> str:
    """Record while torch raises for any call that makes the host wait."""

    @contextmanager
    def refusing_waits(model: nn.Module) -> Iterator[None]:
        with _recorded(model, values=True):
            torch.cuda.set_sync_debug_mode("error")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode("default")

    _train(device, nn.GELU(), refusing_waits)
    return "the host never waits for the device"


def times(device: torch.device) -> str:
    """Read torch's own clock as the gradient enters and leaves a chain of products."""
    matrix = _slow_matrix(device)
    readings: list[Any] = []

    def read_clock(_: Tensor) -> None:
        if device.type == "cpu":
            readings.append(time.perf_counter())
        else:
            readings.append(torch.Event(device, enable_timing=True))
            readings[-1].record()

    with _recorded(None) as recording:
        for _ in range(3 * STEPS):
            first = matrix.clone().requires_grad_()
            last = first @ matrix @ matrix @ matrix
            last.register_hook(read_clock)
            first.register_post_accumulate_grad_hook(read_clock)
            last.backward(matrix)
    wait_for_devices()
    spans = [
        end - start if device.type == "cpu" else start.elapsed_time(end) / 1000
        for start, end in zip(readings[::2], readings[1::2], strict=True)
    ]
    pairs = zip((step.backward_seconds or 0 for step in recording.steps), spans, strict=True)
    # The step with the middle ratio stands for all, since a busy machine disturbs some.
    ours, theirs = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(spans) // 2]
    seen = f"backward takes {duration(ours)}, and {duration(theirs)} by torch's clock"
    return _agreeing(ours, theirs, TIME_TOLERANCE, seen)


def memory_peak(device: torch.device) -> str:
    """Hold what a recorded step adds to the memory in use against torch's own count."""
    model, batch = _model(device, nn.GELU(), rows=32 * WIDTH)

    def step() -> None:
        model(batch).square().mean().backward()
        model.zero_grad()

    step()  # The first also allocates the workspaces of libraries.
    gc.collect()  # What earlier checks left would lower the rise of the step in which it is freed.
    theirs = _rise_by_torch(device, step)
    with _recorded(model, memory=True) as recording:
        for _ in range(STEPS):
            step()
    last = recording.steps[-1]
    if last.memory is None:
        raise Failure(" ".join(last.notes))
    ours = last.memory.peak_bytes - last.memory.start_bytes
    seen = f"a step adds {size(ours)}, and {size(theirs)} by torch's count"
    return _agreeing(ours, theirs, MEMORY_TOLERANCE, seen)


# Their programs and comparisons


def _model(device: torch.device, middle: nn.Module, rows: int = 64) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), middle, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 8))
    return model.to(device), torch.randn(rows, WIDTH).to(device)


def _train(device: torch.device, middle: nn.Module, block: Block, **compiling: Any) -> list[Tensor]:
    """Train a new model inside the block, and return its weights."""
    model, batch = _model(device, middle)
    optimizer = torch.optim.Adam(model.parameters())
    if compiling:
        torch.compiler.reset()
    forward = torch.compile(model, **compiling) if compiling else model
    with block(model):
        for _ in range(STEPS):
            optimizer.zero_grad()
            forward(batch).square().mean().backward()
            optimizer.step()
    return [*model.parameters()]


@contextmanager
def _recorded(model: nn.Module | None, **options: Any) -> Iterator[gs.Recording]:
    """Record the block, and fail unless the recording is whole."""
    with gs.record(model, **options) as recording:
        yield recording
    if len(recording.steps) < STEPS or recording.incomplete or recording.lost:
        raise Failure(recording.incomplete or " ".join(recording.lost) or "steps are missing")


def _keeps_bits(program: Program, *all_options: dict[str, Any]) -> str:
    """Fail unless a program gives the same bits plain and recorded with each set of options."""
    try:
        expected, again = program(nullcontext), program(nullcontext)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise CannotTell(f"it fails unrecorded too: {type(error).__name__}: {reason}") from None
    if not all(map(torch.equal, expected, again)):
        raise CannotTell("two unrecorded runs differ")
    for options in all_options:
        if not all(map(torch.equal, expected, program(partial(_recorded, **options)))):
            raise Failure(f"recording with {options or 'the defaults'} changes the results")
    return "the same bits with and without recording"


def _agreeing(ours: float, theirs: float, tolerance: float, seen: str) -> str:
    if abs(ours - theirs) > tolerance * theirs:
        raise Failure(seen)
    return seen


def _slow_matrix(device: torch.device) -> Tensor:
    """Return a matrix whose product with itself takes the device milliseconds."""
    matrix = torch.eye(WIDTH, device=device)
    while len(matrix) < _MOST_WIDTH:
        if min(_product_seconds(matrix) for _ in range(3)) > _PRODUCT_SECONDS:
            break
        matrix = torch.eye(2 * len(matrix), device=device)
    return matrix


def _product_seconds(matrix: Tensor) -> float:
    began = time.perf_counter()
    (matrix @ matrix)[0, 0].item()
    return time.perf_counter() - began


def _rise_by_torch(device: torch.device, step: Callable[[], None]) -> int:
    """Return the most that a step adds to the memory in use. The CPU has no counter of that."""
    if device.type != "cpu":
        backend = torch.get_device_module(device)
        before = backend.memory_allocated(device)
        backend.reset_peak_memory_stats(device)
        step()
        return int(backend.max_memory_allocated(device) - before)
    profile: Any = torch.autograd.profiler.profile(profile_memory=True)
    with profile:
        step()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(accumulate(event.nbytes() for event in events)))
