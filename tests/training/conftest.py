import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf

from dotmo.config import read_group
from dotmo.data.scenes import SAMPLES, load_scene
from dotmo.training.objectives.mapped import Objective, Term
from dotmo.training.pairs.sampler import PairSampler
from dotmo.training.pairs.sources import PairSources


@pytest.fixture(scope="session")
def scene():
    return load_scene(SAMPLES / "room_1_1", 1024)


@pytest.fixture(scope="session")
def make_sampler(scene):
    def make(crop=160, batch_size=2, augment=0.0, sources=None, **changes):
        settings = instantiate(read_group("guidance", "cnn")["tune"]["pairs"] | changes, _convert_="all")
        return PairSampler(sources or PairSources([scene], [1]), settings, crop, batch_size, augment, 0)

    return make


@pytest.fixture(scope="session")
def transfer_to_far_view():
    """Map (N, 2) points of a batch's first near crop to its far crop."""

    def transfer(batch, points):
        points = torch.from_numpy(points).float()[None]
        return batch.near_to_far.transfer_points(points, batch.near.size).positions[0].numpy()

    return transfer


@pytest.fixture(scope="session")
def make_objective(aliked_weights):
    def make(name="soft_matches", consumer="opencv", keypoints=500):
        groups = {"consumer": read_group("consumer", consumer), "weights": {"ALIKED": aliked_weights}, "init": "log"}
        config = OmegaConf.create(read_group("objective", name) | groups)
        term = instantiate(config[name], _target_=Term, _convert_="all")
        return Objective({name: term}, instantiate(config.consumer), keypoints)

    return make
