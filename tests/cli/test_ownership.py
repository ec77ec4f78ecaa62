"""No command replaces a file that dotmo did not write, and each replaces its own."""

from pathlib import Path

import numpy as np
import pytest

from dotmo import InputError
from dotmo.io.ownership import check_overwrite, write_owned_file

EVALUATE_COMMAND = (
    "evaluate output=run cache=null operators=[exposure] features=[sift] protocol.frames=2 data.scenes=room_1_1"
)
RENDER_COMMAND = "render run --scenes 1 --frames 2 --size 16 16 --seed 0"
OUTPUTS_BY_COMMAND = {
    "demo run": ["matches.png"],
    "match a.exr a.exr --operator bandpass --out run/photo.jpg": ["photo.jpg"],
    "map a.exr run --operator svr --save-maps": ["a.png", "a.maps.exr"],
    RENDER_COMMAND: ["street_0_0/1_night.exr"],
    f"{RENDER_COMMAND} --moving": ["street_0_0/01_night.exr", "street_0_0/cameras.json"],
    EVALUATE_COMMAND: ["results.csv", "results.json", "report.html"],
}


def read_output_files():
    return {path: path.read_bytes() for path in Path("run").rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("command", OUTPUTS_BY_COMMAND, ids=lambda command: command.split()[0])
def test_command_keeps_foreign_file_and_replaces_own_output(command, crop, save, dotmo_cli):
    save("a.exr", crop)
    for name in OUTPUTS_BY_COMMAND[command]:
        path = Path("run", name)
        image_path = path if path.suffix in (".png", ".jpg", ".exr") else path.with_suffix(".png")
        save(image_path, np.ones((9, 9), np.uint8)).replace(path)
        expected_files = read_output_files()
        status, _, (error,) = dotmo_cli(*command.split())
        assert status == 1 and f"{path}: exists and was not written by dotmo" in error
        assert expected_files.items() <= read_output_files().items()
        assert all(".hydra" in str(new_path) for new_path in read_output_files().keys() - expected_files.keys())
        path.unlink()
    assert [dotmo_cli(*command.split())[0] for _ in range(2)] == [0, 0]
    assert all(Path("run", name).exists() for name in OUTPUTS_BY_COMMAND[command])


def test_evaluate_leave_one_out_keeps_foreign_model(dotmo_cli):
    model = Path("run/folds/paper/room_1_1/model.safetensors")
    model.parent.mkdir(parents=True)
    model.write_text("user data")
    status, _, (error,) = dotmo_cli("evaluate", "output=run", "leave_one_out.operators=[paper]")
    assert status == 1 and str(model) in error and model.read_text() == "user data"


def test_write_owned_edited_file_raises_and_keeps_it():
    path = Path("results.csv")
    write_owned_file(path, "first")
    write_owned_file(path, "second")
    path.write_text("second, with notes")
    with pytest.raises(InputError, match="not written by dotmo"):
        write_owned_file(path, "third")
    assert path.read_text() == "second, with notes"


def test_check_overwrite_directory_or_broken_link_raises():
    Path("directory.png").mkdir()
    Path("link.png").symlink_to("on a drive that is not mounted")
    for name in ("directory.png", "link.png"):
        with pytest.raises(InputError, match=name):
            check_overwrite(Path(name))
