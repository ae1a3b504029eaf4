import math
import re
from types import SimpleNamespace

import pytest
import torch
from mmengine.logging import MessageHub

from mmdino.engine import DivergenceHook
from mmdino.engine.divergence import MOST_OVERFLOWS


def test_a_diverged_run_says_so_and_where(run):
    message = run.refusal(optim_wrapper__optimizer__lr=1e12, train_cfg__max_epochs=5)
    assert re.search(r"Training diverged in epoch \d, step \d of the run, on \S+\.jpg, ", message)


def test_weights_that_are_not_finite_replace_no_checkpoint(run, monkeypatch):
    def spoil(hook, runner):
        if runner.epoch == 1:
            runner.model.level_embed.data[0, 0] = math.nan

    monkeypatch.setattr(DivergenceHook, "after_train_epoch", spoil)
    assert "level_embed is not finite" in run.refusal(train_cfg__max_epochs=2)
    assert [path.name for path in run.work_dir.glob("*.pth")] == ["epoch_1.pth"]


@pytest.mark.parametrize("scaled", [False, True])
def test_only_a_loss_scaler_may_overflow_and_not_for_ever(scaled):
    hook, wrapper = DivergenceHook(), SimpleNamespace()
    runner = SimpleNamespace(message_hub=MessageHub("divergence"), optim_wrapper=wrapper)
    if scaled:
        wrapper.loss_scaler = SimpleNamespace(is_enabled=lambda: True)

    def step(norm):
        runner.message_hub.update_scalar("train/grad_norm", norm)
        hook.after_train_iter(runner, 0, {"data_samples": []}, {"loss": torch.tensor(1.0)})

    overflows = [math.inf] * MOST_OVERFLOWS * scaled
    for norm in [*overflows, 1.0, *overflows]:
        step(norm)
    with pytest.raises(FloatingPointError, match="the gradient's norm is inf"):
        step(math.inf)


def test_overflows_are_counted_in_steps_of_the_optimiser():
    hook, hub = DivergenceHook(), MessageHub("accumulating")
    wrapper = SimpleNamespace(loss_scaler=SimpleNamespace(is_enabled=lambda: True))
    runner = SimpleNamespace(message_hub=hub, optim_wrapper=wrapper)

    def step(norm, loss=1.0):
        for iteration in range(16):
            wrapper.should_update = lambda last=iteration == 15: last
            if wrapper.should_update():
                hub.update_scalar("train/grad_norm", norm)
            losses = {"loss": torch.tensor(loss if iteration == 3 else 1.0)}
            hook.after_train_iter(runner, 0, {"data_samples": []}, losses)

    for norm in [math.inf] * MOST_OVERFLOWS + [1.0]:
        step(norm)
    for _ in range(MOST_OVERFLOWS):
        step(1.0, loss=math.nan)
    with pytest.raises(FloatingPointError, match="the loss is nan, as in the 50 steps before"):
        step(1.0, loss=math.nan)
