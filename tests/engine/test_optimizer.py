import copy

import pytest
import torch
from torch.optim.adamw import adamw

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


@pytest.mark.parametrize(
    ("shape", "of_weight", "of_gradient"),
    [
        ((6, 5, 1, 1), (5, 1, 1, 1), (5, 1, 5, 5)),
        ((6, 5, 2, 2), (20, 4, 2, 1), (20, 1, 10, 5)),
        ((6, 5), (5, 1), (1, 6)),
        ((6, 5), (1, 6), (5, 1)),
        ((6, 5), (10, 2), (5, 1)),
    ],
    ids=str,
)
def test_any_strides_give_torchs_steps(shape, of_weight, of_gradient, device, monkeypatch):
    def as_strict_as_cuda(weights, *others, fused=False, **settings):
        assert not fused or all(x[0].stride() == weights[0].stride() for x in others[:3])
        adamw(weights, *others, fused=fused, **settings)

    def laid_out(values, strides):
        return torch.empty_strided(shape, strides, device=device).copy_(values)

    monkeypatch.setattr("mmdino.engine.optimizer.adamw", as_strict_as_cuda)
    plain = torch.randn(shape, device=device)
    strided = laid_out(plain, of_weight)
    optimizers = AdamW([strided], lr=0.1), torch.optim.AdamW([plain], lr=0.1, foreach=False)
    for _ in range(3):
        plain.grad = torch.randn_like(plain)
        strided.grad = laid_out(plain.grad, of_gradient)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(strided, plain)


def test_a_loss_scaler_works_where_nothing_is_fused(monkeypatch):
    if not hasattr(torch.amp, "GradScaler"):
        pytest.skip("needs torch 2.3")
    monkeypatch.setattr("mmdino.engine.optimizer.FUSED_DEVICES", ())
    start = [torch.randn(4, 3) for _ in range(3)]
    expected = steps(optimiser(torch.optim.AdamW, start, eps=1.0), [0, 1, 3])
    found = steps(optimiser(AdamW, start, eps=1.0), range(4), torch.amp.GradScaler("cpu"))
    torch.testing.assert_close(found, expected)
