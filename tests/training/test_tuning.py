from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from dotmo.io.models import read_model
from dotmo.training.tuning import TuningModule
from dotmo.training.validation import Validator


def test_train_best_validation_before_last_step_ships_those_weights(dotmo_cli, monkeypatch):
    validated_weights = []

    def score_second_call_highest(self, operator, device):
        validated_weights.append({name: tensor.clone() for name, tensor in operator.state_dict().items()})
        return {"merit": 9.0 if len(validated_weights) == 2 else 1.0}

    monkeypatch.setattr(Validator, "__call__", score_second_call_highest)
    monkeypatch.setattr("dotmo.training.tuning.log_validation", lambda *_: None)
    schedule = ["guidance.tune.steps=3", "guidance.tune.validate_every=1", "guidance.tune.crop=64"]
    command = ["train", "operator=cnn", "data.scenes=[room_1_1]", "trainer.accelerator=cpu", *schedule, "output=run"]
    assert dotmo_cli(*command)[0] == 0
    shipped = read_model(Path("run/model.safetensors")).weights
    torch.testing.assert_close(shipped, validated_weights[1], atol=0, rtol=0)
    assert not shipped["guidance.head.weight"].equal(validated_weights[-1]["guidance.head.weight"])


@pytest.mark.parametrize(("rank", "expected_indices"), [(0, [12, 15]), (2, [14, 17])])
def test_train_dataloader_each_rank_resumes_at_its_own_batches(rank, expected_indices, make_sampler):
    sampler = make_sampler(32, 1)
    module = TuningModule(None, lambda *_: None, SimpleNamespace(workers=0), sampler, None, None)
    module.trainer = SimpleNamespace(world_size=3, global_rank=rank)
    module.first_step = 4
    for index, batch in zip(expected_indices, module.train_dataloader()):
        torch.testing.assert_close(batch, sampler[index], atol=0, rtol=0)
