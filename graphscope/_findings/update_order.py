"""update_order: backward, clear, clip and step come in an order that spoils the update."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain

from graphscope._data.facts import NonFiniteStep
from graphscope._data.finding import Finding
from graphscope._data.recording import Recording
from graphscope._data.training import NOBODY, Event, OptimizerHistory, union
from graphscope._findings.histories import Histories, Round, histories
from graphscope._findings.needs import BACKWARD, FORWARD, RUN, STEPS, UPDATE
from graphscope._findings.sightings import Mistake, Sighting, gathered, stack_of

NEEDS = (BACKWARD, FORWARD, STEPS, RUN, UPDATE)

# Once is a warm-up or a resumed run; a mistake in the loop repeats.
_REPEATED = 2
# What merely fails to happen must do so for longer.
_HABITUAL = 3
# A loop drops a bad batch, or the remainder of an epoch, now and then.
_WASTED_SHARE = 0.45
# A limit this high only asks for the norm.
_NO_LIMIT = 1e6
# A limit within this factor of a GradScaler's first scale may have been multiplied by the scale.
_NEAR_THE_SCALE = 20


_mistake = partial(Mistake, least=_REPEATED)

_NOT_CLEARED = _mistake(
    "the gradients of {who} are not cleared between updates",
    "In {updates}, backward had added to a gradient that was already applied, so old batches were "
    "applied again.",
    "call zero_grad() on these parameters once after each step(), before the next backward().",
)
_STEPPED_AGAIN = _mistake(
    "the same gradient of {who} is applied twice",
    "In {updates}, the optimizer stepped again with no new backward and no clear in between.",
    "call step() once for each gradient, then zero_grad(). scaler.step() is already a step.",
)
_TWO_OPTIMIZERS = _mistake(
    "two optimizers apply the same gradient of {who}",
    "Both hold the parameters, so they moved twice in {updates}.",
    "give each parameter to one optimizer; for two rates, use parameter groups.",
)
_LISTED_TWICE = _mistake(
    "the optimizer lists {who} twice",
    "It applied their gradient twice in {updates}.",
    "remove the duplicates, as with dict.fromkeys(parameters).",
)
_ANOTHER_LOSS = _mistake(
    "the update of {who} includes the gradient of another optimizer's loss",
    "In {updates}, that loss's backward had reached them, and nothing cleared them before their "
    "own.",
    "call zero_grad() on each optimizer just before its own backward().",
)
_CLEARED_EARLY = _mistake(
    "the gradients of {who} are cleared between backward and the step",
    "In {updates} they had no gradient left, and none of their gradients was ever applied.",
    "call zero_grad() before backward(), or after step().",
)
_OTHER_WEIGHTS = _mistake(
    "the optimizer of {who} steps after a loss that does not reach them",
    "In {updates}, the backward between its zero_grad() and its step() gave gradients only to "
    "other weights.",
    "compute this loss with the model that the optimizer holds, or step the other optimizer.",
)
_CLEARED_UNUSED = _mistake(
    "the gradients of {who} are cleared before anything uses them",
    "The gradients of {times} of {detail:,} watched passes were neither applied nor read.",
    "call step() before the next zero_grad(). To accumulate, clear only after step().",
    least=_HABITUAL,
)
_NEVER_STEPS = _mistake(
    "the optimizer of {who} never steps",
    "The gradients of {passes} were cleared, and none was applied.",
    "call step() on this optimizer too, or freeze them if they should stay fixed. If its turn "
    "comes later, record more steps.",
    least=_HABITUAL,
)
_NOT_STORED = _mistake(
    "the update of {who} is computed but never stored",
    "In {times} watched steps the line made a new tensor, and left the parameter as it was.",
    "change it in place: `with torch.no_grad(): p -= rate * p.grad`.",
    least=_HABITUAL,
)
_APPLIED_SCALED = _mistake(
    "the gradients of {who} are applied without being unscaled",
    "In {updates} they were still multiplied by a GradScaler's scale.",
    "call scaler.step(optimizer) in place of optimizer.step(), and then scaler.update().",
)
_CLIPPED_SCALED = _mistake(
    "gradients are clipped before they are unscaled",
    "In {updates}, the limit was applied to gradients that a GradScaler had multiplied. "
    "Unscaling then divides them by its scale, which leaves them far too small.",
    "call scaler.unscale_(optimizer) before clipping.",
)
_CLIPPED_LATE = _mistake(
    "gradients are clipped after the step",
    "All {times} times that were watched, the optimizer had already applied them unclipped.",
    "clip after backward(), and before step().",
)
_CLIPPED_EARLY = _mistake(
    "gradients are clipped before backward, or after they are cleared",
    "All {times} times that were watched, there was no gradient to clip.",
    _CLIPPED_LATE.fix,
)
_CLIPPED_OTHERS = _mistake(
    "the gradients that are clipped are not the ones that are applied",
    "All {times} times that were watched, those of {who} were clipped and then cleared.",
    "clip the parameters of the optimizer that steps next.",
)
_CLIPPED_NOTHING = _mistake(
    "clipping is given no parameters",
    "All {times} times that were watched, the list was empty, as a spent generator is.",
    "call model.parameters() anew each time, or keep a list.",
)
_REBUILT = _mistake(
    "the optimizer of {who} is built anew and loses its state",
    "At least {times} times, a new {detail} took over without the momentum or averages so far.",
    "build it once, outside the loop. To change the rate, set it in optimizer.param_groups.",
)
_SCHEDULER_LEFT = _mistake(
    "the scheduler sets the rate of an optimizer that is no longer used",
    "It stepped at least {detail:,} times while another optimizer updated {who}.",
    "build the scheduler from the optimizer that steps.",
    least=1,
)


def find(recording: Recording) -> Iterator[Finding]:
    """Report causes first, and a consequence only for parameters that no cause explains."""
    run = histories(recording)
    clips = list(_idle_clips(run))
    causes = chain(
        _applied_again(run),
        _mixed_losses(run),
        _cleared_early(run, recording),
        _not_stored(run),
        _still_scaled(run),
        (clip for clip in clips if clip.mistake is not _CLIPPED_OTHERS),
        _replaced_optimizers(run),
    )
    explained: set[str] = set()
    for finding in gathered("update_order", run, causes):
        explained.update(finding.parameters)
        yield finding
    consequences = chain(
        _wasted_passes(run, rejected=len(recording.facts.of(NonFiniteStep))),
        _never_stepped(run),
        clips,
    )
    for finding in gathered("update_order", run, consequences):
        if not explained.issuperset(finding.parameters):
            explained.update(finding.parameters)
            yield finding


def _applied_again(run: Histories) -> Iterator[Sighting]:
    """Find updates that apply a gradient which has been applied before."""
    for update in run.updates:
        end, parameters = update.end, update.parameters
        ours = run.optimizer(end)
        if ours and (twice := ours.repeated & parameters):
            yield Sighting(_LISTED_TWICE, end, twice, (ours.built_at, end.location))
        if (earlier := update.leftover) is None:
            continue
        theirs = run.optimizer(earlier)
        if update.passes:
            cleared_at = update.last_clear and update.last_clear.location
            lines = end.location, update.passes[-1].location, cleared_at
            yield Sighting(_NOT_CLEARED, end, parameters, lines)
        elif ours and ours is theirs:
            source = [event.location for event in update.before.passes[-1:]]  # type: ignore[union-attr]
            yield Sighting(
                _STEPPED_AGAIN, end, parameters, (end.location, earlier.location, *source)
            )
        elif ours and theirs and ours.is_standard and theirs.is_standard:
            both = end.location, ours.built_at, theirs.built_at, earlier.location
            yield Sighting(_TWO_OPTIMIZERS, end, parameters, both)


def _mixed_losses(run: Histories) -> Iterator[Sighting]:
    """Find updates that hold a pass which another optimizer applied before their own pass ran."""
    for update in run.updates:
        if len(update.passes) < 2 or update.has("read"):
            continue
        first, last, end = update.passes[0], update.passes[-1], update.end
        theirs = run.appliers[first][0].end
        is_ours = all(user.end.optimizers == end.optimizers for user in run.appliers[last])
        is_same_line = _line(first) == _line(last)
        pair = {*theirs.optimizers, *end.optimizers}
        orders = [[n for n in backward.optimizers if n in pair] for backward in (first, last)]
        if theirs.time >= last.time or not is_ours or is_same_line or len(orders[0]) < 2:
            continue
        # A trunk lies before heads that take turns, and is meant to collect all their gradients.
        is_trunk = orders[0][0] in end.optimizers and len(orders[1]) < 2
        # Networks that feed each other, as an encoder and a generator may, share their losses.
        is_cycle = orders[1] == orders[0][::-1]
        if not (is_trunk or is_cycle):
            lines = last.location, update.start.location, first.location, end.location
            yield Sighting(_ANOTHER_LOSS, end, update.parameters, lines)


def _cleared_early(run: Histories, recording: Recording) -> Iterator[Sighting]:
    """Find updates without a gradient, since theirs was cleared or went to other weights."""
    passes = {event.time: event for event in run.of_kind("backward")}
    losses = {step.index: step.nodes[-1].location for step in recording.steps if step.nodes}
    for round_ in run.rounds:
        end, clear = round_.end, round_.start
        is_update = end.what not in ("cleared", "unseen")
        # To clear only some of an optimizer's gradients is a way to freeze those.
        if is_update and round_.dropped and end.time not in run.busy:
            parameters, latest = round_.parameters & ~run.applied, passes.get(end.time - 1)
            if latest is not None and clear.time < latest.time:
                lines = losses.get(latest.step), latest.location, end.location
                yield Sighting(_OTHER_WEIGHTS, end, parameters, lines)
            else:
                lines = clear.location, end.location, round_.dropped.location
                yield Sighting(_CLEARED_EARLY, end, parameters, lines)


def _not_stored(run: Histories) -> Iterator[Sighting]:
    """Find weights whose update is computed and dropped. An attack does that to a mere input."""
    for event in run.of_kind("computed"):
        still = event.parameters & ~(run.stepped | run.trained)
        if any(parameter.name or parameter.made_at for parameter in run.log.among(still)):
            yield Sighting(_NOT_STORED, event, still, event.locations)


def _wasted_passes(run: Histories, rejected: int) -> Iterator[Sighting]:
    """Find the lines whose passes are mostly cleared before anything has applied or read them."""
    trained, used = run.meant_to_learn, set()
    cleared: dict[Event, Round] = {}
    for round_ in run.rounds:
        is_trained = round_.parameters & trained
        used.update(round_.passes if is_trained and round_.end.what != "cleared" else _read(round_))
        cleared |= dict.fromkeys(round_.passes if is_trained else (), round_)
    totals = Counter(map(_line, run.of_kind("backward")))
    wasted: dict[object, list[Event]] = defaultdict(list)
    for backward in cleared:
        wasted[_line(backward)] += [backward] * (backward not in used)
    first_update = min((update.end.time for update in run.updates), default=0)
    for line, here in wasted.items():
        # A line that runs only before training is a rehearsal, as to find the largest batch.
        is_rehearsal = len(here) == totals[line] and here[-1].time < first_update
        if not is_rehearsal and len(here) - rejected >= max(
            _HABITUAL, _WASTED_SHARE * totals[line]
        ):
            for backward in here:
                holder = run.holder(backward.parameters)
                then = holder and (holder.stepped_at or holder.built_at)
                lines = cleared[backward].end.location, backward.location, then
                parameters = backward.parameters & trained
                yield Sighting(_CLEARED_UNUSED, backward, parameters, lines, totals[line])


def _read(round_: Round) -> list[Event]:
    """Return the passes whose share of a gradient was there when the program last read it."""
    times = [event.time for event in round_.events if event.what in ("read", "step")]
    return [backward for backward in round_.passes if times and backward.time <= times[-1]]


def _line(event: Event) -> object:
    """Return what is equal for the events of one line, called in one way."""
    return stack_of(event.location)


def _never_stepped(run: Histories) -> Iterator[Sighting]:
    """Find weights whose optimizer only ever clears their gradients."""
    idle = run.held & ~(run.stepped | run.trained)
    rounds = [round_ for round_ in run.rounds if round_.parameters & idle and round_.passes]
    idle &= ~union(r.parameters for r in rounds if r.end.what == "unseen" and not r.is_cut_off)
    # Gradients that the program reads may be for study only.
    studied = {backward for round_ in run.rounds for backward in _read(round_)}
    is_studied = any(
        _read(r) or (r.passes[-1] in studied and not run.appliers[r.passes[-1]]) for r in rounds
    )
    mistake = _NEVER_STEPS._replace(severity="note") if is_studied else _NEVER_STEPS
    for round_ in rounds:
        if round_.end.what == "cleared" and (holder := run.holder(round_.parameters & idle)):
            backward = round_.passes[-1]
            others = [update.end.location for update in run.appliers[backward][-1:]]
            lines = round_.end.location, *others, backward.location, holder.built_at
            yield Sighting(mistake, backward, round_.parameters, lines)


def _still_scaled(run: Histories) -> Iterator[Sighting]:
    """Find gradients that are clipped or applied while they hold a GradScaler's factor."""
    for round_ in run.rounds:
        if not round_.passes or (scale := (backward := round_.passes[-1]).value) is None:
            continue
        for event in round_.since(backward):
            if event.what in ("unscaled", "rescaled", "edited"):
                break
            if event.what == "clipped" and (event.value or scale) * _NEAR_THE_SCALE <= scale:
                yield Sighting(_CLIPPED_SCALED, event, round_.parameters, event.locations)
        else:
            if round_.is_applied:
                lines = round_.end.location, backward.location
                yield Sighting(_APPLIED_SCALED, round_.end, round_.parameters, lines)


def _idle_clips(run: Histories) -> Iterator[Sighting]:
    """Find the lines that clip, and of which no call can have had an effect."""
    outcomes: dict[Event, list[Sighting | None]] = {
        event: [] for event in run.of_kind("clipped") if (event.value or 0) < _NO_LIMIT
    }
    for round_ in run.rounds:
        for clip in filter(outcomes.__contains__, round_.events):
            outcomes[clip].append(_clip_outcome(clip, round_))
            # What became of the last clip before the recording looked away is unknown.
            if round_.passes and round_.is_cut_off:
                del outcomes[clip]
    by_line: dict[object, list[Sighting | None]] = defaultdict(list)
    for clip, found in outcomes.items():
        by_line[_line(clip)] += found or [Sighting(_CLIPPED_NOTHING, clip, 0, clip.locations)]
    for found in by_line.values():
        if all(found):
            seen = [*filter(None, found)]
            # Beside these, a weight that merely had no gradient is no second mistake.
            yield from [s for s in seen if s.mistake in (_CLIPPED_LATE, _CLIPPED_OTHERS)] or seen


def _clip_outcome(clip: Event, round_: Round) -> Sighting | None:
    """Return why a clip did nothing for one group of parameters, or None if it may have."""
    if any(backward.time <= clip.time for backward in round_.passes):
        if round_.end.what != "cleared" or round_.has("read"):
            return None
        return Sighting(_CLIPPED_OTHERS, clip, round_.parameters, clip.locations)
    if spent := round_.leftover:
        return Sighting(_CLIPPED_LATE, clip, round_.parameters, (clip.location, spent.location))
    if "empty" in clip.traits or round_.start.what != "unseen":
        return Sighting(_CLIPPED_EARLY, clip, round_.parameters, (clip.location, round_.cleared_at))
    return None


def _replaced_optimizers(run: Histories) -> Iterator[Sighting]:
    """Find optimizers that take over from another, without its state or its scheduler."""
    scheduled = [(old, old.schedule) for old in run.optimizers.values() if old.schedule]
    for new in run.optimizers.values():
        occasion = Event("step", NOBODY, step=new.first_step, time=new.first_stepped)
        if (old := run.optimizers.get(new.predecessor)) and _goes_on_without_state(new, old, run):
            lines = new.built_at, new.stepped_at
            yield Sighting(_REBUILT, occasion, new.trainable, lines, new.kind)
        for old, schedule in () if new.schedule else scheduled:
            is_left = old.last_stepped < new.first_stepped <= schedule.time
            shared = old.parameters & new.applied
            if is_left and shared and schedule.idle_steps >= _HABITUAL:
                places = schedule.stepped_at, new.built_at, old.built_at
                yield Sighting(_SCHEDULER_LEFT, occasion, shared, places, schedule.idle_steps)


def _goes_on_without_state(new: OptimizerHistory, old: OptimizerHistory, run: Histories) -> bool:
    """Say whether it continues the same training: no new stage, and not from other weights."""
    is_alike = (new.kind, new.trainable) == (old.kind, old.trainable)
    if not (is_alike and old.has_state and new.built > old.last_stepped) or new.began_with_state:
        return False
    return not any(
        event.parameters & new.trainable
        for event in run.of_kind("written", "loaded")
        if old.last_stepped <= event.time < new.first_stepped
    )
