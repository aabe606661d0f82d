"""quasi_global changes each rank's own gradients, through the hooks that otherwise take a mean."""

import pytest
import torch
from torch import nn

import hearsay.torch

MU, RATE, SCALE, STEPS = 0.9, 0.05, 512.0, 6


def target_of(rank):
    return torch.arange(4.0) * (1 + rank) - rank


def reference():
    """Two ranks always mix to their mean, so they share x and m."""
    x, m = torch.zeros(4), torch.zeros(4)
    for _ in range(STEPS):
        grad = x - (target_of(0) + target_of(1)) / 2
        step = grad + MU * (MU * m + grad)
        x, m = x - RATE * step, MU * m + (1 - MU) * step
    return x


def test_a_loop_with_a_scaler_and_micro_batches_follows_the_rule(launch):
    def program(rank):
        model = nn.ParameterDict({"frozen": torch.ones(3), "x": torch.zeros(4)})
        model["frozen"].requires_grad_(False)
        optimizer = torch.optim.SGD([model["x"]], RATE)
        scaler = torch.amp.GradScaler("cpu", SCALE)
        run = hearsay.torch.attach(model, optimizer, None, "algorithm.name=quasi_global")

        def backward():
            scaler.scale((model["x"] - target_of(rank)).square().sum() / 4).backward()

        for _ in range(STEPS):
            optimizer.zero_grad()
            with run.no_sync():
                backward()
            backward()
            scaler.step(optimizer)
            scaler.update()
        torch.testing.assert_close(model["x"].detach(), reference(), atol=1e-5, rtol=0)
        backward()
        with pytest.raises(hearsay.UsageError, match="once, after the last micro-batch"):
            backward()

    launch(program, 2)


def test_a_momentum_or_a_second_learning_rate_is_refused_before_the_update(launch):
    def program(rank):
        model = nn.ParameterList([torch.zeros(4), torch.zeros(4)])
        optimizers = [torch.optim.SGD([parameter], RATE) for parameter in model]
        hearsay.torch.attach(model, optimizers, None, "algorithm.name=quasi_global")
        (model[0] + model[1]).sum().backward()
        optimizers[1].param_groups[0]["lr"] = 2 * RATE
        with pytest.raises(hearsay.UsageError, match="range from 0.05 to 0.1"):
            optimizers[0].step()
        optimizers[1].param_groups[0].update(lr=RATE, momentum=0.9)
        with pytest.raises(hearsay.UsageError, match="must be SGD with momentum=0"):
            optimizers[0].step()
        assert not model[0].any()

    launch(program, 1)
