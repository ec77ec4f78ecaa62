import importlib.util
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import dotmo
from dotmo.io.write import write_image
from dotmo.sfm.sparse_model import _copy_directory_atomically, build_sparse_model

requires_colmap = pytest.mark.skipif(not importlib.util.find_spec("pycolmap"), reason="needs the colmap extra")


def build_from_images(directory, images):
    for index, image in enumerate(images):
        write_image(directory / f"images/{index}.png", image)
    operator = dotmo.load("bandpass")
    return build_sparse_model(directory / "images", directory / "cache/model", operator, torch.device("cpu"))


@requires_colmap
def test_build_sparse_model_overlapping_views_writes_only_the_model(tmp_path, scene, read_model, capfd):
    assert build_from_images(tmp_path, map(scene.render_view, range(5))) is True
    assert capfd.readouterr() == ("", "")
    assert sorted(path.name for path in tmp_path.glob("*/*") if path.suffix != ".png") == ["model"]
    expected_names = ["cameras.bin", "frames.bin", "images.bin", "points3D.bin", "rigs.bin"]
    assert sorted(path.name for path in (tmp_path / "cache/model").iterdir()) == expected_names
    centers_by_name = read_model(tmp_path / "cache/model")["centers"]
    centers = np.array([centers_by_name[f"{index}.png"] for index in range(5)])
    distances = np.linalg.norm(centers - centers[0], axis=1)
    expected_distances = np.linalg.norm(scene.camera_centers - scene.camera_centers[0], axis=1)
    assert distances / distances[-1] == pytest.approx(expected_distances / expected_distances[-1], abs=0.05)


@requires_colmap
@pytest.mark.parametrize("image_count", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_build_sparse_model_no_overlap_returns_false(tmp_path, scene, image_count):
    assert build_from_images(tmp_path, [scene.render_view(0, seed) for seed in range(image_count)]) is False
    assert not (tmp_path / "cache").exists()


def test_copy_directory_atomically_concurrent_calls_keep_one_complete_copy(tmp_path):
    sources = [tmp_path / str(index) for index in range(8)]
    for source in sources:
        source.mkdir()
        for name in "abc":
            (source / name).write_text(source.name)
    target = tmp_path / "cache/model"
    with ThreadPoolExecutor(len(sources)) as executor:
        list(executor.map(lambda source: _copy_directory_atomically(source, target), sources))
    assert list(target.parent.iterdir()) == [target]
    assert len({(target / name).read_text() for name in "abc"}) == 1
