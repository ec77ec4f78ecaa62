from pathlib import Path

import numpy as np
import pytest

from dotmo.io.write import write_image


@pytest.fixture
def run_map(crop, save, dotmo_cli):
    save("in/a.exr", crop)
    save("in/sub/b.exr", crop)

    def run(*options, source="in", operator="bandpass"):
        status, output, lines = dotmo_cli("map", source, "out", "--operator", operator, *options)
        assert status == 0, lines
        return int(output.split()[0]), lines

    return run


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.maps.exr"])
def test_map_truncated_output_is_recomputed(name, run_map):
    options = ["--save-maps"] if name.endswith("exr") else ["--format", name[-3:]]
    run_map(*options, operator="svr")
    path = Path("out", name)
    complete_bytes = path.read_bytes()
    for length in (0, 1000, len(complete_bytes) // 2, len(complete_bytes) - 20, len(complete_bytes) - 1):
        path.write_bytes(complete_bytes[:length])
        assert run_map(*options, operator="svr")[0] == 1, length
        assert path.stat().st_size == len(complete_bytes)
    assert run_map(*options, operator="svr") == (0, [])


def test_map_outputs_of_other_options_are_reported_and_kept(run_map):
    run_map("--save-maps", operator="svr")
    lines = run_map("--format", "jpg")[1]
    assert len(lines) == 2 and "out/a.maps.exr, out/sub/b.maps.exr: stale output" in lines[0]
    assert "out/a.png, out/sub/b.png: stale output" in lines[1] and Path("out/a.png").exists()


def test_map_output_of_deleted_input_is_reported_and_kept(run_map, save):
    run_map()
    save("out/mask.png", np.zeros((3, 3), np.uint8))
    Path("in/sub/b.exr").unlink()
    (line,) = run_map()[1]
    assert "out/sub/b.png: stale output" in line and Path("out/sub/b.png").exists()


def test_map_single_file_does_not_report_other_outputs(run_map):
    run_map()
    assert run_map(source="in/sub/b.exr") == (1, [])


def test_map_changed_source_reports_replaced_output(run_map, crop, save):
    run_map()
    save("in/a.exr", crop[::-1])
    lines = sorted(run_map("--set", "gain=2")[1])
    assert len(lines) == 2 and "out/a.png: replaced" in lines[0] and "other options" in lines[1]


def test_map_fingerprint_without_source_digest_is_replaced(run_map):
    for name in ("out/a.png", "in/gray/a.png"):
        write_image(Path(name), np.zeros((3, 3), np.uint8), {"Software": f"dotmo {'0123456789abcdef' * 2}"})
    count, (line,) = run_map()
    assert count == 2 and "version" in line
