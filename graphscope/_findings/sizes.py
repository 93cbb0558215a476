"""Works out how large each node's outputs and inputs are."""

import math
import re

import numpy as np

from graphscope._data.column import Floats
from graphscope._data.structure import Shapes, Structure


def output_elements(structure: Structure) -> Floats:
    per_shape = np.array([_elements(shapes) for shapes in structure.shapes.values], float)
    return per_shape[structure.shapes.codes]


def output_bytes(structure: Structure) -> Floats:
    widths = np.array([item_bytes(dtype) for dtype in structure.dtype.values], float)
    sizes: Floats = output_elements(structure) * widths[structure.dtype.codes]
    return sizes


def largest_input(structure: Structure, sizes: Floats) -> Floats:
    """Return for each node the largest of its producers' `sizes`, per output of that producer."""
    outputs = np.array([len(shapes or (0,)) for shapes in structure.shapes.values])
    each = sizes / outputs[structure.shapes.codes]
    largest = np.zeros(len(structure))
    np.maximum.at(largest, structure.edges.target, each[structure.edges.source])
    return largest


def item_bytes(dtype: str | None) -> int:
    bits = re.search(r"\d+", dtype or "")
    return max(int(bits.group()) // 8, 1) if bits else 1


def _elements(shapes: Shapes | None) -> int:
    return sum(abs(math.prod(shape)) for shape in shapes or () if shape is not None)
