import numpy as np
import pytest
import torch
from sklearn.svm import SVR

import dotmo
from dotmo.bilateral import bilateral_filter
from dotmo.config import read_group
from dotmo.data.scenes import SAMPLES, load_scene
from dotmo.guidance.rff import RffRegressor
from dotmo.training.svr.key_locations import find_key_locations, find_recurring_points
from dotmo.training.svr.solver import SvrModule, SvrSettings, assign_folds, fit_svr
from dotmo.training.svr.targets import TargetSettings, crop_filter_inputs, map_patches, optimize_offsets

SHIPPED_FREQUENCIES = sorted({read_group("operator", name)["guidance"]["frequencies"] for name in ("paper", "svr")})
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])


def make_nonlinear_problem(count):
    features = torch.randn(count, 3)
    signal = torch.sin(2 * features[:, :1]) + features[:, 1:2] * features[:, 2:] / 2
    return features, signal + 0.1 * torch.randn(count, 1)


def compute_relative_error(predictions, expected):
    return np.sqrt(np.mean((predictions - expected) ** 2)) / expected.std()


@pytest.mark.parametrize("frequencies", SHIPPED_FREQUENCIES)
@pytest.mark.parametrize(
    ("cost", "epsilon", "solver_tolerance"), [(0.1, 0.01, 0.002), (1.0, 0.1, 0.002), (20.0, 0.3, 0.04)]
)
@pytest.mark.slow
def test_svr_module_nonlinear_problem_approximates_scikit_learn(cost, epsilon, solver_tolerance, frequencies):
    """A linear SVR on the same features isolates the solver's error. The RBF SVR adds the kernel approximation's."""
    errors = []
    for seed in range(10):
        torch.manual_seed(seed)
        features, targets = make_nonlinear_problem(400)
        test_features, _ = make_nonlinear_problem(200)
        regressor = RffRegressor(3, frequencies, 1)
        regressor.gamma.fill_(0.5)
        embedded = regressor.embed(features)
        training_mask = torch.ones_like(targets)
        module = SvrModule(embedded, targets, training_mask, torch.tensor([cost]), torch.tensor([epsilon]))
        weight, bias = module.solve(200).get_weight_and_bias()
        predictions = (regressor.embed(test_features) @ weight + bias)[:, 0].numpy()
        linear = SVR(C=cost, epsilon=epsilon, kernel="linear").fit(embedded, targets[:, 0])
        assert compute_relative_error(predictions, linear.predict(regressor.embed(test_features))) < solver_tolerance
        errors.append(
            compute_relative_error(
                predictions, SVR(C=cost, epsilon=epsilon, gamma=0.5).fit(features, targets[:, 0]).predict(test_features)
            )
        )
    assert np.mean(errors) < 0.14 and max(errors) < 0.19


@every_device
@pytest.mark.parametrize("frequencies", SHIPPED_FREQUENCIES)
def test_fit_svr_signal_and_noise_targets_fits_only_the_signal(frequencies, device):
    features, signal = make_nonlinear_problem(400)
    targets = torch.cat([signal, torch.randn(400, 1)], 1)
    regressor = RffRegressor(3, frequencies, 2).to(device)
    report = fit_svr(
        regressor,
        *(tensor.to(device) for tensor in (features, targets, torch.arange(400) % 10)),
        SvrSettings(400, 10, 40, [-5, 2], [-4, 5], [0.3, 300]),
    )
    assert (report["gamma"], report["theta1_C"], report["theta1_epsilon"]) == (0.3, 4, 1 / 16)
    assert report["theta1_R2"] > 0.8 and report["theta2_R2"] < 0.02 and regressor.weight.device.type == device
    exact = SVR(C=4, epsilon=1 / 16, gamma=0.3).fit(features, signal[:, 0]).predict(features)
    predictions = regressor(regressor.embed(features.to(device)))[:, 0].detach().cpu().numpy()
    assert compute_relative_error(predictions, exact) < 0.14


def test_assign_folds_groups_by_scene_or_else_by_location():
    scenes, locations = torch.tensor([0, 0, 1, 1, 2, 2]), torch.tensor([0, 0, 5, 6, 7, 8])
    assert assign_folds(scenes, locations, 3).tolist() == [0, 0, 1, 1, 2, 2]
    assert assign_folds(scenes, locations, 4).tolist() == [0, 0, 1, 2, 3, 0]


def test_find_recurring_points_minority_detections_are_dropped():
    detections = [[(10, 10), (50, 50)], [(11, 10), (80, 80)], [(80, 81), (10, 11), (30, 30)]]
    assert find_recurring_points([np.array(points, float) for points in detections], 2).tolist() == [
        [10, 10],
        [80, 80],
    ]


def test_map_patches_each_crop_equals_the_full_filter():
    operator = dotmo.load("paper")
    crops = torch.rand(3, 46, 46) + 0.1
    thetas = 0.5 + torch.rand(3, 2)
    for crop, theta, patch in zip(crops[:, None, None], thetas, map_patches(operator, crops, thetas)):
        torch.testing.assert_close(patch, operator.divide(crop, bilateral_filter(crop, *theta, 15))[0, 0, 15:31, 15:31])


@every_device
def test_optimize_offsets_real_scene_lowers_the_loss(device):
    operator = dotmo.load("paper")
    scene = load_scene(SAMPLES / "room_1_1", 1024, frames=2)
    crops = crop_filter_inputs(operator, scene, find_key_locations(scene, 2)[:60]).to(device)
    settings = TargetSettings(samples=1, tolerance=2, steps=8, step_size=2, epsilon=1, negatives=0, pull=0)
    offsets, losses = optimize_offsets(operator.to(device), crops, settings, torch.Generator())
    assert losses[-1] < losses[0] and offsets.std() > 0.02
