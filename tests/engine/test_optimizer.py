import copy

import pytest
import torch

from mmdino.engine import AdamW


def optimiser(kind, start, **options):
    parameters = [torch.nn.Parameter(tensor.detach().clone()) for tensor in start]
    groups = [{"params": [p], "lr": 0.1 if n % 2 else 0.01} for n, p in enumerate(parameters)]
    groups[0]["weight_decay"] = 0.5
    return kind(groups, **options), parameters


def steps(pair, seeds, scaler=None):
    optimizer, parameters = pair
    for seed in seeds:
        torch.manual_seed(seed)
        optimizer.zero_grad()
        used = parameters[: -1 if seed == 1 else None]
        loss = sum((p * torch.randn(p.shape).to(p.device)).sum() for p in used)
        if scaler is None:
            loss.backward()
            optimizer.step()
        else:
            scaler.scale(loss * (torch.inf if seed == 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    return parameters


@pytest.mark.parametrize("options", [{}, {"amsgrad": True, "betas": (0.8, 0.9)}], ids=str)
@pytest.mark.parametrize("kinds", [(AdamW, torch.optim.AdamW), (torch.optim.AdamW, AdamW)])
def test_steps_are_torchs_and_either_resumes_the_other(kinds, options, device):
    start = [torch.randn(4, 3, 2, n + 1, device=device) for n in range(5)]
    expected = steps(optimiser(torch.optim.AdamW, start, **options), range(6))
    first = optimiser(kinds[0], start, **options)
    halfway = [p.contiguous(memory_format=torch.channels_last) for p in steps(first, range(3))]
    second = optimiser(kinds[1], halfway, **options)
    second[0].load_state_dict(copy.deepcopy(first[0].state_dict()))
    torch.testing.assert_close(steps(second, range(3, 6)), expected)


@pytest.mark.gpu
def test_a_loss_scaler_skips_the_step_that_overflowed():
    start = [torch.randn(4, 3, device="cuda") for _ in range(3)]
    expected = steps(optimiser(torch.optim.AdamW, start), [0, 1, 3])
    found = steps(optimiser(AdamW, start), range(4), torch.cuda.amp.GradScaler())
    torch.testing.assert_close(found, expected)
