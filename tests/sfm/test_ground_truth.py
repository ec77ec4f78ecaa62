from pathlib import Path

import numpy as np
import pytest

from dotmo.errors import InputError
from dotmo.evaluation.reconstruction import read_true_cameras
from dotmo.io.write import write_image

CAMERAS_JSON = '{"focal_length": 50, "views": {"a": {"eye": [0, 0, -2], "target": [0, 0, 0]}}}'


def read_cameras(text):
    write_image(Path("a.png"), np.zeros((6, 8), np.uint8))
    Path("cameras.json").write_text(text)
    return read_true_cameras(Path(), [Path("a.png")])


def test_read_true_cameras_valid_file_returns_intrinsics_and_pose():
    cameras = read_cameras(CAMERAS_JSON)
    assert cameras.intrinsics == (50, 50, 4, 3)
    assert cameras.poses["a"] @ [0, 0, 0, 1] == pytest.approx([0, 0, 2])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("}}}", "}},}", "invalid JSON at line 1, column"),
        ("50", "NaN", "focal_length is NaN"),
        ("50", "-50", "focal_length is -50"),
        ("50", "null", "focal_length is null"),
        ("focal_length", "focal", 'expected an object with "focal_length"'),
        ('"a"', '"b"', 'no entry "a"'),
        ("[0, 0, -2]", "[0, -2]", 'needs "eye" and "target"'),
        ("-2", "NaN", "expected finite points"),
        ("-2", "0", "expected finite points that differ"),
    ],
)
def test_read_true_cameras_invalid_file_names_cause(old, new, message):
    with pytest.raises(InputError, match=message):
        read_cameras(CAMERAS_JSON.replace(old, new))
