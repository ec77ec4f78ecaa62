import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import dotmo
from dotmo.data.scenes import list_frame_paths
from dotmo.io.write import write_exr

FAST_OPERATOR = ("--operator", "bandpass")


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())


def read_pixels(path):
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)


def test_map_directory_tree_is_mirrored_and_non_images_are_skipped(crop, save, dotmo_cli):
    for name in ("é, [a]=1/B.EXR", "v1.2 <UDIM>%04d.hdr", ".hidden/c.exr", ".d.exr"):
        save(f"in put/{name}", crop)
    for name in ("._v1.hdr", "notes.txt", "B.TXT", "Thumbs.db", "README"):
        Path("in put", name).write_text("x")
    assert dotmo_cli("map", "in put", "out (1)", *FAST_OPERATOR) == (
        0,
        "2 mapped, 0 up to date, 0 failed in out (1); passed over 1 .db, 2 .txt, 1 without extension\n",
        [],
    )
    assert list_files("out (1)") == ["v1.2 <UDIM>%04d.png", "é, [a]=1/B.png"]
    assert np.array_equal(read_pixels("out (1)/é, [a]=1/B.png"), dotmo.tone_map(crop, "bandpass"))


def test_map_unreadable_file_is_reported_and_others_finish(crop, save, dotmo_cli):
    save("in/b.exr", crop)
    Path("in/a.exr").write_text("not an image")
    Path("in/c.exr").symlink_to("gone.exr")
    status, _, errors = dotmo_cli("map", "in", "out", *FAST_OPERATOR)
    assert status == 1 and list_files("out") == ["b.png"]
    assert sorted(line.split()[1] for line in errors) == ["in/a.exr:", "in/c.exr:"]


@pytest.mark.slow
def test_map_truncated_files_print_one_line_each(crop, save):
    for path in (save("in/a.exr", crop), save("in/b.png", (crop * 99).astype(np.uint8))):
        path.write_bytes(path.read_bytes()[:5000])
    process = subprocess.run([sys.executable, "-m", "dotmo", "map", "in", "out"], capture_output=True, text=True)
    assert process.returncode == 1
    assert sorted(line.split()[1] for line in process.stderr.splitlines()) == ["in/a.exr:", "in/b.png:"]


@pytest.mark.parametrize(
    ("names", "expected_names"),
    [
        ("a.exr a.hdr", "in/a.exr and in/a.hdr"),
        ("a.exr a.png", "in/a.exr and in/a.png"),
        ("a.jpg a.png", "in/a.jpg and in/a.png"),
        ("a.cr2 a.dng", "in/a.cr2 and in/a.dng"),
        ("a.dng a.jpeg a.jpg", "in/a.jpeg and in/a.jpg"),
    ],
)
def test_map_colliding_output_names_fail_before_writing(names, expected_names, crop, save, dotmo_cli):
    save("in/0.exr", crop)
    for name in names.split():
        Path("in", name).touch()
    status, _, (error,) = dotmo_cli("map", "in", "out")
    assert status == 1 and expected_names in error and not Path("out").exists()


@pytest.mark.parametrize("source", ["in", "in/a.png"])
def test_map_destination_linked_to_source_keeps_input(source, save, dotmo_cli):
    original_bytes = save("in/a.png", np.full((9, 9), 7, np.uint8)).read_bytes()
    Path("link").symlink_to("in")
    assert dotmo_cli("map", source, "link", "--overwrite")[0] == 1
    assert Path("in/a.png").read_bytes() == original_bytes


def test_map_destination_inside_source_is_not_an_input(crop, save, dotmo_cli):
    save("in/a.exr", crop)
    dotmo_cli("map", "in", "in/out", *FAST_OPERATOR)
    assert dotmo_cli("map", "in", "in/out", *FAST_OPERATOR)[1].startswith("0 mapped, 1 up to date")
    assert list_files("in") == ["a.exr", "out/a.png"]


@pytest.mark.parametrize("file_format", ["png", "jpg", "tif"])
def test_map_rerun_recomputes_only_changed_outputs(file_format, crop, save, dotmo_cli):
    def rerun(*options):
        return dotmo_cli("map", "in", "out", "--format", file_format, *FAST_OPERATOR, *options)[1].partition(
            ", 0 failed"
        )[0]

    save("in/a.pfm", crop)
    stat = save("in/b.pfm", crop).stat()
    assert rerun() == "2 mapped, 0 up to date"
    assert rerun() == "0 mapped, 2 up to date"
    os.utime(
        save("in/b.pfm", crop[::-1]), ns=(stat.st_atime_ns, stat.st_mtime_ns)
    )  # The same size and modification time.
    assert rerun() == "1 mapped, 1 up to date"
    assert rerun("--set", "gain=2") == "2 mapped, 0 up to date"
    assert rerun("--set", "gain=2", "--color") == "2 mapped, 0 up to date"


def test_map_foreign_output_is_kept_without_overwrite(crop, save, dotmo_cli):
    save("in/a.exr", crop)
    original_bytes = save("out/a.png", np.zeros((3, 3), np.uint8)).read_bytes()
    status, _, (error,) = dotmo_cli("map", "in", "out", *FAST_OPERATOR)
    assert status == 1 and "--overwrite" in error and Path("out/a.png").read_bytes() == original_bytes
    assert dotmo_cli("map", "in", "out", *FAST_OPERATOR, "--overwrite")[0] == 0
    assert read_pixels("out/a.png").shape == crop.shape[:2]


def test_map_16_bit_inputs_warn_once(save, dotmo_cli):
    for name in "abc":
        save(f"in/{name}.pgm", np.ones((5, 5), np.uint16))
    (line,) = dotmo_cli("map", "in", "out", *FAST_OPERATOR)[2]
    assert "read as linear" in line


@pytest.mark.parametrize(("failure", "shape"), [(None, (64, 96)), ("corrupt", (8, 8)), ("no rawpy", (8, 8))])
def test_map_raw_and_jpeg_pair_maps_one_file(failure, shape, save, write_dng, dotmo_cli, monkeypatch):
    save("in/a.JPG", np.full((8, 8, 3), 99, np.uint8))
    raw = write_dng("in/a.DNG")
    if failure == "corrupt":
        raw.write_text("x")
    if failure == "no rawpy":
        monkeypatch.setitem(sys.modules, "rawpy", None)
    status, _, lines = dotmo_cli("map", "in", "out", *FAST_OPERATOR)
    assert status == 0 and read_pixels("out/a.png").shape == shape
    expected_messages = {None: "the RAW files", "corrupt": "Mapped a.JPG instead", "no rawpy": "the JPEG files"}
    assert expected_messages[failure] in lines[-1]


@pytest.mark.parametrize(
    ("names", "failure", "mapped_name", "expected_message"),
    [
        ("a.JPG a.MPO", "", "a.JPG", "1 JPEG+MPO pair(s): mapping the JPEG files"),
        ("a.JPG a.MPO", "a.JPG", "a.MPO", "Mapped a.MPO instead"),
        ("a.HEIC a.jpg", "", "a.HEIC", "1 HEIF+JPEG pair(s): mapping the HEIF files"),
        ("a.HEIC a.jpg", "pillow_heif", "a.jpg", "mapping the JPEG files; `pip install pillow_heif` to use the HEIF"),
        ("a.DNG a.HIF", "", "a.DNG", "1 RAW+HEIF pair(s): mapping the RAW files"),
        ("a.DNG a.HIF", "rawpy", "a.HIF", "mapping the HEIF files; `pip install rawpy`"),
        ("a.DNG a.HIF a.JPG", "a.DNG a.HIF", "a.JPG", "Mapped a.JPG instead"),
    ],
)
def test_map_sibling_formats_uses_best_readable_format(
    names, failure, mapped_name, expected_message, write_dng, dotmo_cli, monkeypatch
):
    Path("in").mkdir()
    widths = {name: 96 if name == "a.DNG" else 64 + 8 * index for index, name in enumerate(names.split())}
    for name, width in widths.items():
        path = Path("in", name)
        image = Image.new("RGB", (width, 64), "gray")
        if name in failure.split():
            path.write_text("x")
        elif name == "a.DNG":
            write_dng(path)
        elif name in ("a.HEIC", "a.HIF"):
            pytest.importorskip("pillow_heif").from_pillow(image).save(path)
        else:
            image.save(path)
    if failure.isidentifier():
        monkeypatch.setitem(sys.modules, failure, None)
    status, _, lines = dotmo_cli("map", "in", "out", *FAST_OPERATOR)
    assert status == 0 and read_pixels("out/a.png").shape == (64, widths[mapped_name]) and expected_message in lines[-1]
    assert dotmo_cli("map", "in", "out", *FAST_OPERATOR)[1].startswith("0 mapped, 1 up to date")


def test_frame_paths_outputs_inside_scene_are_excluded(crop, save, dotmo_cli):
    write_exr(Path("scene/rendered.exr"), crop)
    save("scene/a.exr", crop)
    dotmo_cli("map", "scene", "scene/mapped", *FAST_OPERATOR)
    assert list_frame_paths(Path("scene")) == [Path("scene/a.exr"), Path("scene/rendered.exr")]
    assert list_frame_paths(Path("scene/mapped")) == [Path("scene/mapped/a.png"), Path("scene/mapped/rendered.png")]


@pytest.mark.cuda
@pytest.mark.parametrize("options", [[], ["--operator", "svr", "--save-maps"]], ids=["default", "svr"])
def test_map_cuda_matches_cpu(options, street, crop, save, dotmo_cli):
    for index, frame in enumerate([crop, crop[::-1], 9 * crop[:, ::-1], street]):  # Three of them can share a batch.
        save(f"in/{index}.pfm", frame)
    assert dotmo_cli("map", "in", "cpu", "--device", "cpu", *options)[0] == 0
    allocation_count = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    assert dotmo_cli("map", "in", "cuda", "--device", "cuda", *options)[1].startswith("4 mapped")
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocation_count
    assert list_files("cuda") == list_files("cpu")
    for index in range(4):
        assert abs(read_pixels(f"cuda/{index}.png").astype(int) - read_pixels(f"cpu/{index}.png")).max() <= 1


def test_map_earlier_outputs_inside_source_are_skipped(crop, save, dotmo_cli):
    write_exr(Path("p/rendered.exr"), crop)
    save("p/a.exr", crop)
    dotmo_cli("map", "p", "p/gray", "--operator", "svr", "--save-maps")
    dotmo_cli("match", "p/a.exr", "p/a.exr", "--out", "p/matches.png", *FAST_OPERATOR)
    output = dotmo_cli("map", "p", "p/color", "--color", *FAST_OPERATOR)[1]
    assert list_files("p/color") == ["a.png", "rendered.png"] and "passed over 5 written by dotmo" in output
    assert dotmo_cli("map", "p/color", "again", *FAST_OPERATOR)[1].startswith("2 mapped")


@pytest.mark.parametrize(
    ("file_format", "names"),
    [
        ("jpg", ["DSC_1.JPG", "b.jpeg", "c.jfif", "d.jpg", "e.jpg", "pair.JPG"]),
        ("tif", ["DSC_1.tif", "b.tif", "c.tif", "d.TIFF", "e.tif", "pair.tif"]),
        ("png", ["DSC_1.png", "b.png", "c.png", "d.png", "e.PNG", "pair.png"]),
    ],
)
def test_map_input_in_output_format_keeps_exact_name(file_format, names, save, write_dng, dotmo_cli):
    for name in ("DSC_1.JPG", "b.jpeg", "c.jfif", "d.TIFF", "e.PNG", "pair.JPG"):
        save(f"in/{name}", np.full((8, 8, 3), 99, np.uint8))
    write_dng("in/pair.DNG")
    assert dotmo_cli("map", "in", "out", "--format", file_format, *FAST_OPERATOR)[0] == 0 and list_files("out") == names
    _, output, _ = dotmo_cli("map", "in", "out", "--format", file_format, *FAST_OPERATOR)
    assert output.startswith("0 mapped, 6 up to date")


def test_map_symlinked_directories_are_mapped_once(crop, save, dotmo_cli):
    save("in/day/a.exr", crop)
    save("elsewhere/b.exr", crop)
    for link, target in {"best": "day", "latest": "day", "day/loop": "..", "far": "../elsewhere"}.items():
        Path("in", link).symlink_to(target)
    assert dotmo_cli("map", "in", "out", *FAST_OPERATOR)[0] == 0 and list_files("out") == ["day/a.png", "far/b.png"]


def test_map_directory_without_images_reports_its_contents(dotmo_cli):
    Path("in").mkdir()
    Path("in/film.MOV").write_text("x")
    status, _, (error,) = dotmo_cli("map", "in", "out")
    assert status == 1 and "1 .mov" in error
