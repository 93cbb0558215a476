"""Time goes to the right phase and line, and its findings rest on what was measured."""

import itertools
import json
import re
import sys
import threading
import time
import traceback
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import graphscope as gs
from graphscope._capture.loop import run, sampler
from graphscope._capture.loop.timeline import Timeline
from graphscope._data.curves import Curve
from graphscope._data.location import Location
from graphscope._data.time import PHASES, LineTime, LoaderTime, PhaseTime, Time
from graphscope._findings import slow_loop
from tests.support.clock import TICK

PAUSE = 0.03


def test_a_timeline_leaves_out_own_work_and_pauses_and_can_relabel_the_past():
    now = 100.0
    timeline = Timeline(lambda: now)
    timeline.start()
    now += 1
    timeline.enter("data")
    now += 2
    with timeline.own_work, timeline.own_work:
        now += 50
    timeline.enter("forward")
    now += 4
    timeline.add_sample(timeline.now(), 0.5, "a stack")
    timeline.stop()
    now += 70
    timeline.start()
    assert timeline.totals()[0] == {"start-up": 1, "data": 2, "forward": 4}
    timeline.enter("evaluation", since=2)
    assert timeline.since(1.5) == (PhaseTime("data", 0.5), PhaseTime("evaluation", 5))
    seconds, sampled = timeline.totals()
    assert seconds == {"start-up": 1, "data": 1, "evaluation": 5}
    assert sampled == {("evaluation", "a stack"): 0.5}
    assert timeline.own_work.seconds == 50


def test_a_timeline_leaves_out_the_drag_of_own_work_in_the_phase_that_had_it():
    now = 1.0
    timeline = Timeline(lambda: now, drag=0.5)
    timeline.start()
    for phase, own in [("data", 0), ("forward", 4), ("update", 1000)] * 200:
        timeline.enter(phase)
        now += 10
        with timeline.own_work:
            now += own
    assert timeline.totals()[0] == {"data": 2000, "forward": 1600, "update": 1000}


@pytest.mark.parametrize("gradients", [False, True])
def test_drag_counts_as_own_work_unless_tensors_are_read(gradients):
    weight = torch.ones(2, requires_grad=True)
    with gs.record(gradients=gradients) as rec:
        timeline = rec._recorder.run.timeline
        weight.sin().sum().backward()
    assert rec.time.seconds + rec.time.own_seconds == pytest.approx(
        timeline.now() + timeline.own_work.seconds
    )
    assert (rec.time.seconds == pytest.approx(timeline.now())) == gradients


def test_a_timeline_keeps_its_totals_in_bounded_room():
    now = 1.0
    timeline = Timeline(lambda: now)
    timeline.start()
    for phase, samples in [("data", 2), ("forward", 1)] * 1000 + [("other", 10_000)]:
        timeline.enter(phase)
        for _ in range(samples):
            timeline.add_sample(timeline.now(), 1, "a stack")
            now += 1
    seconds, sampled = timeline.totals()
    assert seconds == {"data": 2000, "forward": 1000, "other": 10_000}
    assert {phase: weight for (phase, _), weight in sampled.items()} == seconds
    assert len(timeline.samples) < 5000


def test_the_trace_has_each_phase_with_backwards_nodes_beneath(tmp_path):
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters())
    with gs.record() as rec:
        for x in DataLoader(torch.ones(2, 4)):
            model(x).sum().backward()
            optimizer.step()
    events = json.loads(rec.save(tmp_path / "run.trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    phases = [event for event in slices if event["name"] in set(PHASES) - {"other", "start-up"}]
    assert [event["name"] for event in phases][-4:] == ["update", "data", "forward", "backward"]
    node = [event for event in slices if event["name"] == "SumBackward0"][-1]
    assert phases[-1]["ts"] <= node["ts"] <= phases[-1]["ts"] + phases[-1]["dur"]


class Files:
    def __len__(self):
        return 6

    def __getitem__(self, index):
        time.sleep(PAUSE)  # dataset
        return torch.ones(4)


def marked(lines, comment):
    """The slowest entry after start-up for the line that ends in this comment."""
    later = (line for line in lines if line.phase != "start-up")
    return next(line for line in later if str(line.location.source).endswith(f"# {comment}"))


def test_hand_written_loaders_and_updates_have_their_phases(tmp_path):
    model = nn.Linear(4, 1)

    def next_batch():
        time.sleep(PAUSE)  # reading
        return torch.randn(2, 4)

    def update():
        time.sleep(PAUSE)  # updating
        for weight in model.parameters():
            weight.data.sub_(0.01 * weight.grad)

    with gs.record() as rec:
        for _ in range(6):
            x = next_batch()
            loss = model(x).sum()
            time.sleep(PAUSE)  # logging
            loss.backward()
            update()
    lines = rec.time.lines
    assert [marked(lines, name).phase for name in ("reading", "updating", "logging")] == [
        "data",
        "update",
        "other",
    ]
    assert sum(rec.time.phases.values()) == pytest.approx(rec.time.seconds)
    assert gs.load(rec.save(tmp_path / "run.gscope")).time == rec.time


def test_the_report_leads_with_the_phases_and_lists_the_slowest_lines():
    phases = (PhaseTime("data", 6), PhaseTime("backward", 3), PhaseTime("other", 1))
    spent = Time(phases, (LineTime(LINE, "data", 5),), iterations=100)
    weight = torch.ones((), requires_grad=True)
    with gs.record() as rec:
        weight.sin().backward()
    for text in (str(spent), str(gs.Recording(rec.steps, facts=[spent]))):
        assert "takes 100 ms: 60% waiting for data, 30% backward, 10% other" in text
        assert re.search(r"50% +data +data.py:3 +decode\(\)", text)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_datasets_line_is_found_in_a_worker_too(workers):
    model = nn.Linear(4, 1)
    context = "fork" if workers else None
    with gs.record() as rec:
        for x in DataLoader(Files(), num_workers=workers, multiprocessing_context=context):
            model(x).sum().backward()
    assert marked(rec.time.worker_lines if workers else rec.time.lines, "dataset").phase == "data"
    assert [(loader.workers, loader.batches) for loader in rec.time.loaders] == [(workers, 6)]


def test_a_slow_dataset_becomes_a_finding_with_its_line(monkeypatch):
    ticks, loaded = itertools.count(step=TICK), []
    timeline = Timeline(lambda: next(ticks) + len(loaded))
    monkeypatch.setattr(run, "Timeline", lambda **_: timeline)

    def load(batch):
        """Take a second on the run's clock, and stay until the sampler has seen that."""
        loaded.append(batch)
        now, deadline = timeline.now(), time.monotonic() + 600
        while not (timeline.samples and timeline.samples[-1][0] > now):
            assert time.monotonic() < deadline
            time.sleep(0.001)
        return torch.randn(2, 4)

    model = nn.Linear(4, 1)
    with gs.record() as rec:
        for x in DataLoader(range(12), collate_fn=load):
            model(x).sum().backward()
    (finding,) = rec.findings
    assert (finding.kind, "waits for data" in finding.message) == ("slow_loop", True)
    assert finding.locations[0].line in {line for *_, line in load.__code__.co_lines()}


def test_workers_are_not_advised_for_one_long_wait_in_each_epoch(monkeypatch):
    ticks, stalls = itertools.count(step=TICK), []
    timeline = Timeline(lambda: next(ticks) + sum(stalls))
    monkeypatch.setattr(run, "Timeline", lambda **_: timeline)

    def load(batch):
        stalls.append(30 if batch == [5] else 0)
        return torch.randn(2, 4)

    model = nn.Linear(4, 1)
    loader = DataLoader(range(12), collate_fn=load)
    with gs.record() as rec:
        for _ in range(2):
            for x in loader:
                model(x).sum().backward()
    assert rec.time.loaders[0].longest_waits_seconds == pytest.approx(60, rel=0.01)
    (finding,) = rec.findings
    assert (finding.severity, "one long wait" in finding.fix) == ("note", True)


def test_a_loop_over_weights_and_saving_are_recognised(tmp_path):
    class Slow:
        def __reduce__(self):
            time.sleep(PAUSE)  # pickling
            return int, ()

    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(5)))
    averages = [weight.detach().clone() for weight in model.parameters()]

    def average():
        time.sleep(PAUSE)  # averaging
        for mean, weight in zip(averages, model.parameters(), strict=True):
            mean.lerp_(weight.detach(), 0.1)

    with gs.record() as rec:
        for _ in range(4):
            model(torch.ones(4)).sum().backward()
            average()
            torch.save(Slow(), tmp_path / "state.pt")
    assert marked(rec.time.lines, "averaging").activity == "by parameter"
    assert marked(rec.time.lines, "pickling").activity == "saving"


def test_a_program_that_waits_for_all_its_threads_does_not_find_the_sampler():
    before = threading.enumerate()
    with gs.record():
        time.sleep(PAUSE)
        assert set(threading.enumerate()) <= set(before)


def test_sampling_keeps_no_frames_variables_alive(monkeypatch):
    monkeypatch.setattr("graphscope._capture.loop.sampler._SHORTEST_PAUSE", 1e-5)
    monkeypatch.setattr("graphscope._capture.loop.sampler._SWITCH_SECONDS", 1e-6)

    def work(depth):
        local = set()
        return [weakref.ref(local), *(work(depth - 1) if depth else ())]

    with gs.record():
        survivors = sum(ref() is not None for _ in range(3000) for ref in work(150))
    assert survivors == 0


def test_a_stall_of_the_sampler_moves_no_time_to_another_phase(monkeypatch):
    now, looks = 1.0, threading.Semaphore(0)
    timeline = Timeline(lambda: now)
    timeline.start()
    timeline.enter("data")
    now += 1

    def stalling(_):
        nonlocal now
        stack = ((timeline.since(0)[-1].phase, 1),)
        if stack[0][0] == "data":
            now += 50
            timeline.enter("backward")
            now += 1
        return stack

    monkeypatch.setattr(sampler, "stack_of", stalling)
    running = sampler.Sampler(timeline, looks.release)
    running.start()
    assert looks.acquire(timeout=60)
    running.stop()
    assert all(phase == stack[0][0] for phase, stack in timeline.totals()[1])


def test_sampling_leaves_no_thread_and_no_setting_behind():
    before = sys.getswitchinterval()
    with gs.record():
        time.sleep(2 * PAUSE)
    stacks = (traceback.extract_stack(frame) for frame in sys._current_frames().values())
    assert not any(line.name == "_sample_until_stopped" for stack in stacks for line in stack)
    assert sys.getswitchinterval() == before


LINE, LOOP = Location("data.py", 3, "decode()"), Location("train.py", 9, "for x in loader:")


def found(curves=(), iterations=100, cores=8, evaluations=2, lines=(), loaders=(), **phases):
    parts = tuple(PhaseTime(*pair) for pair in phases.items())
    spent = Time(parts, lines, 0, iterations, 1, evaluations, iterations, loaders, cores=cores)
    return list(slow_loop.find(gs.Recording([], facts=[spent, *curves])))


def loading(data, rest, busy=0.0, workers=0, shortened=False, **options):
    loader = LoaderTime(LOOP, workers, data, 100, True, busy, shortened)
    lines = (LineTime(LINE, "data", data),)
    return found(data=data, backward=rest, loaders=(loader,), lines=lines, **options)


def test_waiting_for_data_is_given_its_line_and_the_workers_that_would_hide_it():
    (finding,) = loading(30, 10)
    assert (finding.severity, finding.locations) == ("warning", (LINE, LOOP))
    assert "num_workers=3, an iteration would take about 101 ms, not 400 ms" in finding.fix


def test_workers_that_compute_are_limited_by_the_cores():
    assert (
        "num_workers=2, an iteration would take about 200 ms" in loading(30, 10, 30, cores=2)[0].fix
    )
    (finding,) = loading(30, 10, workers=4, cores=4)
    assert finding.severity == "note"
    assert "would not help" in finding.fix


def test_only_most_of_a_long_and_typical_run_is_a_warning():
    notes = [loading(25, 40), loading(9, 3), loading(30, 10, shortened=True)]
    assert [[finding.severity for finding in each] for each in notes] == [["note"]] * 3


def test_a_small_share_or_a_short_run_gives_no_finding():
    assert loading(5, 40) == loading(0.6, 0.2) == loading(30, 10, iterations=5) == []


def test_evaluation_counts_once_it_repeats_and_takes_most_of_the_run():
    assert "Evaluation takes 75%" in found(evaluation=30, backward=10)[0].message
    assert (
        found(evaluation=30, backward=10, evaluations=1) == found(evaluation=9, backward=11) == []
    )


def test_evaluation_is_blamed_on_the_statement_of_the_loop_that_starts_it():
    main, validate = Location("train.py", 90), Location("train.py", 40)
    lines = (
        LineTime(Location("model.py", 7, callers=(validate, main)), "evaluation", 30),
        LineTime(Location("train.py", 35, callers=(main,)), "backward", 10),
    )
    (finding,) = found(evaluation=30, backward=10, lines=lines)
    assert finding.locations == (validate, lines[0].location)


@pytest.mark.parametrize(
    ("activity", "phase", "words"),
    [("saving", "other", "Saving takes 40%"), ("by parameter", "update", "one by one takes 40%")],
)
def test_saving_and_loops_over_weights_are_named(activity, phase, words):
    (finding,) = found(backward=6, lines=(LineTime(LINE, phase, 4, activity),), **{phase: 4})
    assert words in finding.message
    assert finding.locations == (LINE,)


@pytest.mark.parametrize(
    ("waited", "idle", "saved"), [(5, 3, "30 ms"), (3, 5, "30 ms"), (5, 1, None), (1, 5, None)]
)
def test_a_forced_wait_costs_what_both_the_host_and_the_device_lose(waited, idle, saved):
    phases = (PhaseTime("other", 5), PhaseTime("backward", 5))
    lines = (LineTime(LINE, "other", waited, "forced wait"),)
    spent = Time(phases, lines, iterations=100, idle_seconds=idle)
    findings = list(slow_loop.find(gs.Recording([], facts=[spent])))
    assert [each.locations for each in findings] == [(LINE,)] * bool(saved)
    assert all(f"up to {saved} of an iteration's 100 ms" in each.fix for each in findings)


def test_iterations_that_keep_slowing_are_named_but_one_change_of_pace_is_not():
    def slowing(seconds):
        curve = Curve("iteration time", np.arange(100.0), seconds, seconds)
        return found([curve], other=seconds.sum())

    assert "slow down" in slowing(np.linspace(0.1, 0.5, 100))[0].message
    assert slowing(np.repeat([0.1, 0.5], 50)) == []


def test_saving_before_the_model_is_back_in_training_mode_is_no_evaluation(tmp_path):
    class Slow:
        def __reduce__(self):
            time.sleep(4 * PAUSE)  # pickling
            return int, ()

    model = nn.Linear(4, 1)
    with gs.record() as rec:
        for _ in range(2):
            model.train()
            model(torch.ones(4)).sum().backward()
            model.eval()
            with torch.no_grad():
                model(torch.ones(4))
            torch.save(Slow(), tmp_path / "state.pt")
    assert marked(rec.time.lines, "pickling").phase == "other"


def test_a_statement_that_saves_fresh_tensors_is_no_loader(tmp_path):
    class Slow:
        def __reduce__(self):
            time.sleep(PAUSE)
            return int, ()

    def save():
        torch.save([torch.zeros(4), Slow()], tmp_path / "state.pt")
        time.sleep(PAUSE)  # uploading

    model = nn.Linear(4, 1)
    with gs.record() as rec:
        for _ in range(4):
            model(torch.ones(4)).sum().backward()
            save()
    assert marked(rec.time.lines, "uploading").phase == "other"


@pytest.mark.parametrize(("plots_results", "phase"), [(True, "other"), (False, "data")])
def test_a_statement_that_plots_results_beside_fresh_tensors_is_no_loader(plots_results, phase):
    def plot(values):
        torch.linspace(0, 1, 4).numpy(), values.detach().numpy()
        time.sleep(PAUSE)  # drawing

    model, x = nn.Linear(4, 4), torch.ones(4)
    with gs.record() as rec:
        for _ in range(4):
            output = model(x)
            output.sum().backward()
            plot(output if plots_results else x)
    assert marked(rec.time.lines, "drawing").phase == phase


@pytest.mark.parametrize(("from_results", "phase"), [(True, "other"), (False, "data")])
def test_a_statement_that_makes_targets_from_results_is_no_loader(from_results, phase):
    def project(values):
        targets = torch.zeros(4) + values[:]
        time.sleep(PAUSE)  # projecting
        return targets

    model, x = nn.Linear(4, 4), torch.ones(4)
    with gs.record() as rec:
        for _ in range(4):
            with torch.no_grad():
                guess = model(x)
            targets = project(guess if from_results else x)
            (model(x) - targets).sum().backward()
    assert marked(rec.time.lines, "projecting").phase == phase


def test_time_in_torch_below_the_standard_library_goes_to_the_line_that_called_both():
    def wait():
        time.sleep(PAUSE)

    wait.__code__ = wait.__code__.replace(co_filename=torch.__file__)
    model = nn.Linear(4, 1)
    with gs.record() as rec:
        for _ in range(4):
            model(torch.ones(4)).sum().backward()
            threading.Thread(target=wait).run()  # caller
    assert marked(rec.time.lines, "caller").seconds > PAUSE
