import math
from types import SimpleNamespace

import pytest
import torch
from lightning.fabric.utilities import move_data_to_device

import dotmo
from dotmo.config import list_group_options
from dotmo.training.objectives import descriptor_losses, detector_losses
from dotmo.training.objectives.tracks import Probe, Tracks


def make_two_tracks(far, near, responses=(1.0, -1.0)):
    """Return two tracks, and an invalid third one that must not affect any loss."""

    def make_probe(descriptors, responses):
        dog = torch.tensor([*responses, 7.0]).view(1, 3, 1, 1, 1).expand(1, 3, 3, 3, 3)
        return Probe(torch.tensor([[*descriptors, descriptors[0]]]), torch.eye(36)[None, :3], dog)

    is_valid = torch.tensor([[True, True, False]])
    positions = torch.tensor([[[0.0, 0], [50, 0], [99, 0]]])
    return SimpleNamespace(
        tracks=Tracks(
            make_probe(far, (1.0, -1.0)), make_probe(near, responses), is_valid, positions, *torch.ones(3, 1, 3)
        )
    )


@pytest.mark.parametrize(
    ("loss", "expected_matching", "expected_swapped"),
    [
        (descriptor_losses.logistic, math.log(2), math.log(1 + math.e)),
        (descriptor_losses.contrastive, 0, 2**0.5 + 1),
        (descriptor_losses.triplet, 0, 2**0.5 + 0.5),
        (descriptor_losses.hardest_in_batch, 0, 2**0.5 + 0.5),
        (descriptor_losses.global_statistics, 0, 0.8 * 0.9),
        (descriptor_losses.spread_out, 0, 1.5),
        (descriptor_losses.average_precision, 0, 0.5),
    ],
)
def test_descriptor_losses_orthogonal_descriptors_give_analytic_values(loss, expected_matching, expected_swapped):
    axes = [[1.0, 0], [0, 1.0]]
    assert loss(make_two_tracks(axes, axes)).item() == pytest.approx(expected_matching, abs=1e-3)
    assert loss(make_two_tracks(axes, axes[::-1])).item() == pytest.approx(expected_swapped, abs=1e-3)


def test_detector_losses_equal_and_inverted_responses_give_analytic_values():
    same, reversed_ = (make_two_tracks([[1.0]] * 2, [[1.0]] * 2, responses) for responses in ((3.0, -3.0), (-1.0, 1.0)))
    assert [detector_losses.repeatability(pairs).item() for pairs in (same, reversed_)] == pytest.approx(
        [0, 4], abs=1e-5
    )
    assert [detector_losses.quadruplet(pairs).item() for pairs in (same, reversed_)] == pytest.approx(
        [0.5, 2], abs=1e-4
    )
    assert detector_losses.compute_orientation_agreement(same.tracks)[0, 0].item() == pytest.approx(19 / 81, abs=2e-3)
    same.tracks.near.orientations = same.tracks.near.orientations.roll(18, 2)
    assert detector_losses.compute_orientation_agreement(same.tracks).max() < 1e-3


def test_compute_tracks_same_lighting_gives_similar_probes(make_sampler, make_objective):
    batch = make_sampler(256, same_light_share=1.0, wide_share=1.0)[0]
    tracks = make_objective(keypoints=800).observe(dotmo.load("log"), batch).tracks
    far, near = tracks.far, tracks.near
    is_valid = tracks.is_valid
    assert is_valid.sum() > 100 and (far.descriptors * near.descriptors).sum(2)[is_valid].median() > 0.95
    assert (near.response / far.response)[is_valid].median().item() == pytest.approx(1, abs=0.2)
    assert far.orientations[is_valid][:, 0].median() > 0.95 and tracks.match_probabilities[is_valid].mean() > 0.2


@pytest.mark.parametrize("name", list_group_options("objective"))
@pytest.mark.parametrize("operator_name", ["svr", "cnn", "pyramid"])
def test_objective_backward_gives_finite_nonzero_guidance_gradients(name, operator_name, make_sampler, make_objective):
    operator = dotmo.load(operator_name).requires_grad_()
    make_objective(name)(operator, make_sampler(128, augment=0.5)[0])[0].backward()
    assert all(0 < parameter.grad.abs().max() < math.inf for parameter in operator.guidance.parameters())


@pytest.mark.parametrize("name", list_group_options("objective"))
def test_objective_flat_images_gives_finite_loss_and_gradients(name, make_sampler, make_objective):
    operator = dotmo.load("cnn").requires_grad_()
    batch = make_sampler(64)[0]
    batch.near.normalized_luminance.fill_(1)
    batch.far.normalized_luminance[0].fill_(0)
    batch.far.valid[1].fill_(False)
    loss = make_objective(name)(operator, batch)[0]
    assert all(tensor.isfinite().all() for tensor in (loss, *torch.autograd.grad(loss, list(operator.parameters()))))


@pytest.mark.parametrize(
    "name", sorted(set(list_group_options("objective")) - {"spread_out", "imitation"})
)  # No positives.
def test_objective_unrelated_far_view_raises_the_loss(name, make_sampler, make_objective):
    batch = make_sampler(same_light_share=1.0)[0]
    objective = make_objective(name).eval()
    operator = dotmo.load("log")
    swapped = batch._replace(far=batch.far._replace(normalized_luminance=batch.far.normalized_luminance.flip(2, 3)))
    assert objective(operator, batch)[0] < objective(operator, swapped)[0] - 0.01


@pytest.mark.parametrize(
    ("operator_name", "name", "consumer"),
    [
        *((operator, "soft_matches", consumer) for operator, consumer in (("svr", "opencv"), (None, "colmap"))),
        *(("cnn", name, "opencv") for name in list_group_options("objective")),
    ],
)
def test_objective_meta_device_reads_no_value_back(operator_name, name, consumer, make_sampler, make_objective):
    """A meta tensor has a shape and no values, so any read-back or stray CPU tensor raises."""
    operator = dotmo.load(operator_name).requires_grad_()
    objective = make_objective(name, consumer)
    batch = move_data_to_device(make_sampler(96, 4)[0], torch.device("meta"))
    objective.to("meta")(operator.to("meta"), batch)[0].backward()
    assert all(parameter.grad.is_meta for parameter in operator.parameters())


@pytest.mark.cuda
@pytest.mark.parametrize("consumer", ["opencv", "colmap"])
def test_objective_cuda_equals_cpu_without_synchronization(consumer, make_sampler, make_objective):
    operator = dotmo.load().requires_grad_()
    objective = make_objective(consumer=consumer)
    results = []
    for device in ("cpu", "cuda", "cuda"):
        batch = move_data_to_device(make_sampler(256, 4)[0], torch.device(device))
        operator.to(device)
        objective.to(device)
        torch.cuda.set_sync_debug_mode("error" if len(results) == 2 else "default")  # Kernels are compiled by then.
        try:
            loss = objective(operator, batch)[0]
            results.append((loss, torch.autograd.grad(loss, operator.guidance.head.weight)[0].flatten()))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert results[2][0].item() == pytest.approx(results[0][0].item(), rel=0.02)
    assert torch.cosine_similarity(results[2][1].cpu(), results[0][1], 0) > 0.95
