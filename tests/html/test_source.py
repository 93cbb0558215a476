"""Which code of two variants stands side by side."""

from graphscope._data.location import Location
from graphscope._render.html.source import Excerpt, Line, side_by_side


def excerpt(file, texts):
    lines = [Line(number, text, Location(file, number)) for number, text in texts.items()]
    return Excerpt(file, lines, flagged=False)


def rows(before, after, partners=()):
    """Each spread as its rows of line numbers. `partners` are of the first excerpts' files."""
    files = before[0].file, after[0].file
    pairs = {Location(files[0], old): Location(files[1], new) for old, new in partners}
    return [
        [tuple(line and line.number for line in row) for row in spread.rows]
        for spread in side_by_side(before, after, pairs)
    ]


def test_lines_that_make_the_same_nodes_are_level_whatever_they_say():
    before, after = excerpt("old.py", {1: "a", 2: "b"}), excerpt("new.py", {7: "b", 8: "c", 9: "d"})
    assert rows([before], [after], [(1, 8), (2, 9)]) == [[(None, 7), (1, 8), (2, 9)]]


def test_unrelated_code_stands_alone():
    before, after = excerpt("model.py", {1: "embedding"}), excerpt("adapter.py", {2: "adapter"})
    assert rows([before], [after]) == [[(1, None)], [(None, 2)]]


def test_code_without_matched_nodes_goes_by_its_text_if_it_has_any():
    assert rows([excerpt("a.py", {1: "same"})], [excerpt("b.py", {5: "same"})]) == [[(1, 5)]]
    assert len(rows([excerpt("a.py", {1: ""})], [excerpt("b.py", {5: ""})])) == 2


def test_an_excerpt_that_was_split_faces_both_halves():
    before = [excerpt("m.py", {1: "", 2: ""})]
    after = [excerpt("m.py", {1: ""}), excerpt("m.py", {9: ""})]
    assert rows(before, after, [(1, 1), (2, 9)]) == [[(1, 1), (2, 9)]]


def test_a_line_that_moved_is_not_level_with_a_stranger():
    before = excerpt("m.py", {1: "moved", 2: "b", 3: "c"})
    after = excerpt("m.py", {1: "new", 2: "b", 3: "c", 4: "moved"})
    assert rows([before], [after], [(1, 4), (2, 2), (3, 3)]) == [
        [(1, None), (None, 1), (2, 2), (3, 3), (None, 4)]
    ]
