"""The tensors of a round that no loss depends on, and that are compared for their own sake."""

from collections.abc import Collection, Sequence
from functools import cached_property

from graphscope._data.ops import having
from graphscope._values.run import Row, outputs

_SAMPLING = {name.lower() for name in having("chooses")}


class Ends:
    """Sorts a round's rows. `trained` holds those that lead to one of its losses."""

    def __init__(self, rows: Sequence[Row], trained: set[Row]) -> None:
        self._rows, self._is_inference = rows, not rows[0].run.trains
        returned = [row for row in rows if row.role == "result"]
        self.trained_results = [row for row in returned if trained.issuperset(row.inputs)]
        """What the model returned on the way to a loss."""
        self._returned = [row for row in returned if not trained.issuperset(row.inputs)]
        self._has_loss = bool(trained)

    @cached_property
    def results(self) -> list[Row]:
        """What the model returned without being trained on it, or else the round's last tensor."""
        if self._returned or self._has_loss:
            return [row for row in self._returned if self._scores.isdisjoint(row.inputs)]
        return [row for row in outputs(self._rows) if row.measured][-1:]

    @cached_property
    def products(self) -> list[Row]:
        """What the program makes of its model, such as predictions or metrics.

        These are the tensors that it takes out of torch, and those that no later call uses. What
        it samples from counts too, since other odds often give the same sample.
        """
        derived = self._from_weights if self._is_inference else self._from_results
        odds = {i for row in derived if row.op in _SAMPLING for i in row.inputs if i in derived}
        # Without a model, nothing tells its tensors from others.
        lacks_model = self._is_inference and not derived
        reads = (row for row in self._rows if row.role == "read")
        taken = {row for row in reads if lacks_model or not derived.isdisjoint(row.inputs)}
        unused = derived.difference(*(row.inputs for row in derived | taken))
        return sorted(row for row in unused | odds | taken | self._scores if row.measured)

    @cached_property
    def _from_results(self) -> set[Row]:
        return self._computed_from({source for row in self._returned for source in row.inputs})

    @cached_property
    def _from_weights(self) -> set[Row]:
        """The outputs that depend on a module's weight or result.

        A model that is called by another method than `forward` returns unseen, as does one that
        wraps its outputs in an object.
        """
        weights = {row for row in self._rows if row.role == "weight" and row.module is not None}
        return self._computed_from(weights) | self._from_results

    @cached_property
    def _scores(self) -> set[Row]:
        """The single numbers that a module, such as a loss, makes of another's results."""
        sources = {source for row in self._returned if row.count == 1 for source in row.inputs}
        return sources & self._from_results

    def _computed_from(self, sources: Collection[Row]) -> set[Row]:
        derived: set[Row] = set()
        for row in outputs(self._rows):
            if any(i in sources or i in derived for i in row.inputs):
                derived.add(row)
        return derived
