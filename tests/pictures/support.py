"""Steps to draw, and a reader for the SVG that comes out."""

from dataclasses import dataclass
from xml.etree import ElementTree

import torch
from torch import nn

import graphscope as gs
from graphscope._render.layout import lay_out
from graphscope._render.pictures import picture
from graphscope._render.view import fold, labels

SVG = "{http://www.w3.org/2000/svg}"
TOOLTIP = "{http://www.w3.org/1999/xlink}title"


def step_of(model, forward, /, **options):
    with gs.record(model, **options) as recording:
        forward().backward()
    return recording.steps[-1]


def step_through(model, width=8, batch=4, **options):
    x = torch.randn(batch, width)
    return step_of(model, lambda: model(x).sum(), **options)


def blocks(count, activation=nn.ReLU):
    return nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), activation()) for _ in range(count)))


def titles(result, **options):
    return [labels.title(box) for box in fold(result, **options).boxes]


@dataclass
class Box:
    text: str
    tooltip: str
    fill: str
    inks: set[str]


class Drawing:
    def __init__(self, result, **options):
        self.root = ElementTree.fromstring(lay_out(picture(result, **options).source, "svg"))
        self.text = _text(self.root)
        self.size = [int(self.root.get(side).removesuffix("pt")) for side in ("width", "height")]
        self.boxes = [_box(group) for group in self.elements("node")]

    def elements(self, kind):
        return [g for g in self.root.iter(f"{SVG}g") if kind in g.get("class", "").split()]

    def box(self, words):
        (found,) = [box for box in self.boxes if words in box.text]
        return found


def _box(group):
    inks = {text.get("fill") for text in group.iter(f"{SVG}text") if (text.text or "").strip()}
    fill = group.find(f".//{SVG}path").get("fill")
    return Box(_text(group), group.find(f".//{SVG}a").get(TOOLTIP), fill, inks)


def _text(element):
    return " ".join(" ".join(text.text or "" for text in element.iter(f"{SVG}text")).split())


def luminance(color):
    channels = [byte / 255 for byte in bytes.fromhex(color[1:])]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(first, second):
    dark, light = sorted([luminance(first), luminance(second)])
    return (light + 0.05) / (dark + 0.05)
