"""What `reconstruct` writes to and deletes from its destination. COLMAP is replaced by a stub."""

import errno
import shutil
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest

from dotmo.io.ownership import write_owned_file
from dotmo.io.write import write_image
from dotmo.sfm import process, report
from dotmo.sfm.reconstructor import ReconstructionResult, Reconstructor
from dotmo.sfm.records import ModelSummary, ReconstructionSummary


@pytest.fixture
def reconstruct(dotmo_cli, monkeypatch):
    def run(source="inputs", finds_model=True):
        def reconstruct_stub(reconstructor, original_images, mapped_images):
            directory = Path("stage", uuid4().hex)
            (directory / "sparse/0").mkdir(parents=True)
            for name in ("sparse/0/cameras.bin", "sparse/0/images.bin", "points.ply", "database.db"):
                (directory / name).write_text(directory.name)
            models = [ModelSummary(dict.fromkeys(original_images.names, np.eye(3, 4)))] if finds_model else []
            summary = ReconstructionSummary(original_images.names, models, [], [], ())
            return ReconstructionResult(summary, directory / "database.db", directory)

        monkeypatch.setattr(Reconstructor, "reconstruct", reconstruct_stub)
        return dotmo_cli("reconstruct", source, "out", "--operator", "exposure")

    monkeypatch.setattr(process, "require_colmap", lambda purpose: None)
    monkeypatch.setattr(report, "write_report", lambda *arguments: None)
    return run


@pytest.fixture
def write_inputs(save):
    def write(directory, names, seed=0):
        rng = np.random.default_rng(seed)
        for name in names:
            pixels = rng.random((32, 32, 3), np.float32)
            if name.endswith(".exr"):
                save(Path(directory, name), pixels)
            else:
                write_image(Path(directory, name), np.uint8(255 * pixels))

    return write


def read_files(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_published_files():
    return {name: data for name, data in read_files("out").items() if "work/" not in name and ".dotmo" not in name}


def test_reconstruct_no_model_keeps_earlier_images(reconstruct, write_inputs):
    write_inputs("inputs", ["a.exr", "b.png"])
    reconstruct()
    expected_files = read_published_files()
    write_inputs("inputs", ["a.exr", "b.png", "c.exr"], seed=1)
    status, _, errors = reconstruct(finds_model=False)
    assert status == 1 and "is kept" in errors[-1]
    assert read_published_files() == expected_files


def test_reconstruct_removed_inputs_leaves_only_current_images(reconstruct, write_inputs):
    write_inputs("inputs", ["a.exr", "b.png", "c.png", "sub/d.exr", "sub/e.png"])
    reconstruct()
    shutil.rmtree("inputs/sub")
    write_inputs("inputs", ["b.png"], seed=1)
    assert reconstruct()[0] == 0
    assert sorted(path.name for path in Path("out/images").iterdir()) == ["a.jpg", "b.png", "c.png"]
    assert Path("out/images/b.png").read_bytes() == Path("inputs/b.png").read_bytes()
    Path("inputs/a.exr").unlink()
    assert "Images: inputs\n" in reconstruct()[1]
    assert not Path("out/images").exists()


def test_reconstruct_manifest_of_earlier_release_is_migrated(reconstruct, write_inputs):
    write_inputs("inputs", ["a.exr", "b.png"])
    write_owned_file(Path("out/images/b.png"), b"copy of an earlier b.png")
    write_owned_file(Path("out/images/removed.png"), b"copy of a removed input")
    assert reconstruct()[0] == 0
    assert set(read_files("out/images")) == {"a.jpg", "b.png"}


def test_reconstruct_foreign_and_edited_images_are_kept(reconstruct, write_inputs):
    write_inputs("inputs", ["a.exr", "b.png", "c.exr"])
    reconstruct()
    shutil.copy("inputs/b.png", "out/images/backup.png")
    edited_data = Path("out/images/c.jpg").read_bytes() + b"edit"
    Path("out/images/c.jpg").write_bytes(edited_data)
    status, _, (error,) = reconstruct()
    assert status == 1 and "c.jpg: was modified" in error
    Path("inputs/c.exr").unlink()
    status, _, (warning,) = reconstruct()
    assert status == 0 and "backup.png" in warning and "c.jpg" in warning
    assert Path("out/images/backup.png").exists()
    assert Path("out/images/c.jpg").read_bytes() == edited_data


def test_reconstruct_originals_in_destination_are_never_deleted(reconstruct, write_inputs):
    write_inputs("out/images", ["a.exr", "b.png"])
    write_inputs("inputs", ["c.exr", "d.png"], seed=1)
    originals = read_files("out/images")
    reconstruct("out/images")
    assert set(read_files("out/colour")) == {"a.jpg", "b.png"}
    assert reconstruct()[0] == 0
    assert read_files("out/images").items() >= originals.items()
    assert not Path("out/colour").exists()


def test_reconstruct_full_disk_while_publishing_keeps_earlier_outputs(reconstruct, write_inputs, monkeypatch):
    def copy_until_disk_is_full(source, target, copy_file=shutil.copyfile):
        if Path(source).name == "database.db":
            raise OSError(errno.ENOSPC, "No space left on device")
        return copy_file(source, target)

    write_inputs("inputs", ["a.exr", "b.png"])
    reconstruct()
    expected_files = read_published_files()
    write_inputs("inputs", ["a.exr", "b.png"], seed=1)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", copy_until_disk_is_full)
        assert reconstruct()[0] == 1
    assert read_published_files() == expected_files
    assert reconstruct()[0] == 0
    assert all(data != expected_files[name] for name, data in read_published_files().items())
