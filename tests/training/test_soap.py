from functools import partial

import pytest
import torch

from dotmo.training.soap import Soap


def measure_condition_numbers(make_optimizer):
    """Return the condition numbers of the updates' row and column covariances, for correlated gradients."""
    generator = torch.Generator().manual_seed(0)
    rows, columns = (
        torch.logspace(0, -1, size) * torch.linalg.qr(torch.randn(size, size, generator=generator))[0]
        for size in (4, 6)
    )
    weights = torch.zeros(4, 6, requires_grad=True)
    optimizer = make_optimizer([weights], 1.0)
    trajectory = []
    for _ in range(1500):
        weights.grad = rows @ torch.randn(4, 6, generator=generator) @ columns.T
        optimizer.step()
        trajectory.append(weights.detach().clone())
    steps = torch.stack(trajectory[300:]).diff(dim=0)
    return [torch.linalg.cond(products.sum(0)).item() for products in (steps @ steps.mT, steps.mT @ steps)]


def test_soap_correlated_gradients_whitens_updates_unlike_adam():
    assert (
        max(measure_condition_numbers(partial(Soap, weight_decay=0)))
        < 3
        < 10
        < min(measure_condition_numbers(torch.optim.Adam))
    )


def test_soap_constant_gradient_steps_by_the_learning_rate():
    weight = torch.zeros(1, requires_grad=True)
    optimizer = Soap([weight], 0.01, 0)
    for _ in range(100):
        weight.grad = torch.tensor([37.0])
        before = weight.item()
        optimizer.step()
    assert before - weight.item() == pytest.approx(0.01, rel=0.01)
