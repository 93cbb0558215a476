"""Logs the weights that are loaded, and those of them that are initialised again before any use."""

from torch import Tensor, nn

from graphscope._capture.events import Call, Context, Probe
from graphscope._capture.provenance import op_tables
from graphscope._capture.torch_functions import functions
from graphscope._capture.torch_private import own_parameters, submodules
from graphscope._capture.updates.log import Log
from graphscope._data.location import Location

# These write values that depend on no tensor.
_FILLS = functions("zero_", "fill_", "uniform_", "normal_", "bernoulli_") | {
    function for name, function in vars(nn.init).items() if name.endswith("_") and name[0] != "_"
}
_COPIES = functions("copy_")
_NO_READS = {*op_tables.ALIASES, *functions("requires_grad_"), Tensor.requires_grad.__set__}  # type: ignore[attr-defined]


class Loading(Probe):
    """Logs `load_state_dict` and copies into weights, and the first call on each after that."""

    gives = "findings about loaded weights"
    needs = (Log,)

    def __init__(self, context: Context, log: Log) -> None:
        super().__init__(context)
        self._log = log
        self._copied = 0
        self._unread = 0
        """The loaded weights that no call has been given since."""

    def state_loaded(self, owner: object, result: object) -> None:
        if not isinstance(owner, nn.Module):
            return
        missing = set(getattr(result, "missing_keys", ()))
        loaded = self._log.mask(
            weight
            for path, part in submodules(owner)
            for name, weight in own_parameters(part)
            if f"{path}.{name}".removeprefix(".") not in missing
        )
        location, strays = self.context.lines.here(), len(getattr(result, "unexpected_keys", ()))
        if loaded or missing:
            self._log.tick()
            self._log.add("loaded", loaded, location, value=strays)
            self._unread |= loaded
            self.context.deepen(("load", location))

    def after_call(self, call: Call) -> None:
        if self._unread and call.function not in _NO_READS:
            given = self._log.mask(call.inputs) & self._unread
            if given and not self.context.lines.is_inside("_apply"):  # `Module.to` keeps values.
                self._unread &= ~given
                self._log.add("initialised", given * (call.function in _FILLS), call.location)
        # Torch's own code copies for many reasons, so only a call that the line spells out counts.
        if call.function in _COPIES and call.location and "copy_" in (call.location.source or ""):
            self._note_copy(call.inputs[0], call.location)

    def leaf_made(self, leaf: Tensor, data: object, by: str, in_forward: bool) -> None:
        if self.context.lines.is_inside("from_pretrained"):
            self._note_copy(leaf, self.context.lines.here())

    def _note_copy(self, target: Tensor, location: Location | None) -> None:
        """Log the first time that the program's own code fills a matrix from another tensor."""
        weight = self._log.behind(target) & ~self._copied
        if weight and location and not location.package and target.dim() > 1:
            self._log.add("copied", weight, location)
            self._copied |= weight
            self._unread |= weight

    def step_ended(self, index: int) -> None:
        self._unread = 0

    def calls_unseen(self) -> None:
        self._unread = 0
