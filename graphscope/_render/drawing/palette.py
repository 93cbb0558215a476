"""Colours. None carries a meaning alone: an edit has a sign, and heat has its figure.

Edits are dark and heat is pale, so they differ in lightness under any kind of colour blindness.
Everything stands on an opaque white ground, which looks the same on a dark page.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphscope._render.view import Mark, View

WHITE, INK, MUTED = "#ffffff", "#1f2328", "#424a53"
OUTLINE, WIRE = "#aab3bd", "#7d8792"
FRAME_OUTLINE, FRAME_FILLS = "#d1d9e0", ("#f6f8fa", "#edf1f5")
PARTING = "#c62f24"
NOT_FINITE = "#1f2328"

EDITS = {
    Mark.ADDED: "#0868ac",
    Mark.REMOVED: "#bd4400",
    Mark.CHANGED: "#53277e",
    Mark.RESHAPED: "#53277e",
    Mark.REWIRED: "#00705a",
}

_HOT = (WHITE, "#fff1b8", "#fed36b", "#fdab4f")
_WARM = (WHITE, "#fff6d6", "#ffe9a6", "#fdd87f")
_COOL = (WHITE, "#dcf1ee", "#aadfd8", "#79c9bf")


@dataclass(frozen=True)
class Scale:
    """Maps the figures of one picture to fills. Gradient norms take a logarithmic scale."""

    low: float
    high: float
    ramp: Sequence[str]
    log: bool = False

    def fill(self, value: float | None) -> str:
        if value is None or self.high <= self.low or (self.log and value <= 0):
            return WHITE
        stretch = math.log if self.log else float
        low, high = stretch(self.low), stretch(self.high)
        return blend(self.ramp, (stretch(value) - low) / (high - low))


def scale_of(view: View) -> Scale | None:
    """Return the scale for a view's boxes, or None if their figure was not measured."""
    color = view.options.color
    values = [value for box in view.boxes if (value := box.figure(color)) is not None]
    if not values:
        return None
    ramp = _WARM if view.root.is_edited else _HOT
    if color == "gradient":
        norms = [value for value in values if 0 < value < math.inf] or [0.0]
        return Scale(min(norms), max(norms), ramp, log=True)
    if color == "change":
        # A small change stays pale, even when it is the largest there is.
        most = max(*map(abs, values), (view.root.seconds or 0) / 10)
        return Scale(-most, most, (*_COOL[:0:-1], *_HOT))
    return Scale(0, max(values), ramp)


def blend(ramp: Sequence[str], fraction: float) -> str:
    """The colour that lies `fraction` of the way along a ramp."""
    stops = np.linspace(0, 1, len(ramp))
    channels = zip(*(bytes.fromhex(color[1:]) for color in ramp), strict=True)
    return "#" + bytes(round(np.interp(fraction, stops, channel)) for channel in channels).hex()
