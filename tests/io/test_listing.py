"""Order of file names."""

from itertools import pairwise
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from dotmo.io.listing import find_images, natural_sort_key


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 10**30)), unique=True))
def test_natural_sort_key_numbered_paths_sort_by_value(indices):
    paths = {f"camera{camera}/frame{frame}.jpg": (camera, frame) for camera, frame in indices}
    assert [paths[path] for path in sorted(paths, key=natural_sort_key)] == sorted(indices)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.from_regex(r"[aB _.-]{0,2}[0-9]{3}[aB _.²-]{0,2}", fullmatch=True)))
def test_natural_sort_key_zero_padded_names_keep_string_order(names):
    assert sorted(names, key=natural_sort_key) == sorted(names)


def test_natural_sort_key_equal_values_have_total_order():
    expected = ["0.jpg", "001.jpg", "01.jpg", "1.jpg", "a01/z.jpg", "a1/b.jpg", "a1.jpg"]
    assert all(natural_sort_key(first) < natural_sort_key(second) for first, second in pairwise(expected))
    assert natural_sort_key("a1/b.jpg") == natural_sort_key(Path("a1/b.jpg"))


def test_find_images_unpadded_numbers_returns_numeric_order(tmp_path):
    expected = [tmp_path / f"{index}.jpg" for index in range(1, 13)]
    for path in expected:
        path.touch()
    assert find_images(tmp_path) == expected
