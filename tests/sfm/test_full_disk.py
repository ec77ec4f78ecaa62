import sys
from pathlib import Path

import pytest

from dotmo.errors import InputError
from dotmo.sfm.workspace import STAGE_MANIFEST, Workspace, read_stage_id

needs_file_size_limit = pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")


@needs_file_size_limit
def test_export_last_byte_missing_raises(call_helper):
    messages = call_helper("export_with_last_byte_missing")
    assert set(messages) == {"cameras.bin", "frames.bin", "images.bin", "points3D.bin", "rigs.bin", "points.ply"}
    assert all(message.startswith(f"{name} is truncated") for name, message in messages.items())


@needs_file_size_limit
@pytest.mark.parametrize(
    ("failing_step", "message"), [("commit", "disk I/O error"), ("checkpoint", "database is incomplete")]
)
def test_stage_failed_database_write_is_not_finished(call_helper, failing_step, message):
    def write_database(directory):
        call_helper("write_matches_on_full_disk", directory / "database.db", failing_step)

    with pytest.raises((InputError, OSError), match=message):
        Workspace(Path("work")).run_stage("matches", 1, write_database)
    computed_stages = []
    Workspace(Path("work")).run_stage("matches", 1, computed_stages.append)
    assert len(computed_stages) == 1


@pytest.mark.parametrize("name", ["points.ply", STAGE_MANIFEST])
@pytest.mark.parametrize("damage_file", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:5])])
def test_stage_truncated_or_missing_file_is_recomputed(name, damage_file):
    def run_stage():
        return Workspace(Path("work")).run_stage(
            "model", 1, lambda path: (path / "points.ply").write_text("0123456789")
        )

    directory = run_stage()
    first_id = read_stage_id(directory)
    damage_file(directory / name)
    assert (run_stage() / "points.ply").read_text() == "0123456789"
    assert read_stage_id(directory) != first_id
