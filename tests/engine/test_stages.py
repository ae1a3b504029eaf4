"""The real-time models' schedule, on a tiny DINO."""

import copy
import math

import pytest
import torch
from mmdet.models.layers import ExpMomentumEMA
from mmengine.hooks import IterTimerHook
from mmengine.model import MomentumAnnealingEMA
from mmengine.optim import build_optim_wrapper
from torch import nn

from mmdino import engine
from mmdino.errors import InputError
from mmdino.models.detectors.base import SetDetector
from tests.runs import watch_steps

FLIPS = [{"type": "RandomFlip", "prob": 1.0}]


def staged(stage="flips", **edits):
    """Images flip in the first half of the run, and batches mix in its middle half."""
    pipeline = [
        {"type": "mmdino.LoadImage"},
        {"type": "LoadAnnotations"},
        {"type": "mmdino.InStage", "stage": stage, "transforms": FLIPS},
        {"type": "PackDetInputs"},
    ]
    hook = {
        "type": "mmdino.StagesHook",
        "spans": {"flips": (0, 0.5), "mixes": (0.25, 0.75)},
        "batch_augments": {"mixes": {"type": "mmdino.BatchMixup", "prob": 1}},
    }
    schedule = {"type": "mmdino.FlatCosineLR", "by_epoch": False, "final_ratio": 0.1}
    return {
        "train_dataloader__dataset__pipeline": pipeline,
        "train_dataloader__sampler__shuffle": False,
        "default_hooks__stages": hook,
        "param_scheduler": [schedule | {"warmup_steps": 500, "warmup_share": 0.25}],
        "train_cfg": {"max_epochs": 4, "val_interval": 99},
        **edits,
    }


@pytest.fixture
def seen(monkeypatch):
    """For each step, F if its images were flipped and M if they were mixed."""
    steps, loss = [], SetDetector.loss

    def watching(model, images, samples):
        (flipped,) = {sample.get("flip", False) for sample in samples}
        # Neighbours in the export differ in their number of boxes.
        mixed = len(samples[0].gt_instances) == len(samples[1].gt_instances)
        steps.append("F" * flipped + "M" * mixed)
        return loss(model, images, samples)

    monkeypatch.setattr(SetDetector, "loss", watching)
    return steps


WORKERS = {"num_workers": 1, "persistent_workers": True}


def test_stages_reach_persistent_workers_and_a_resume_in_mid_epoch(run, seen):
    each_step = {"by_epoch": False, "interval": 1, "max_keep_ckpts": -1}
    edits = staged(train_dataloader=WORKERS, default_hooks__checkpoint=each_step)
    said = run.train(**edits)
    assert seen == ["F", "F", "FM", "FM", "M", "M", "", ""]
    assert "stages from epoch 2: flips, mixes." in said and "from epoch 4: none." in said
    seen.clear()
    start, run.work_dir = run.work_dir / "iter_5.pth", run.folder / "again"
    run.train("--resume", start, **edits)
    assert seen == ["M", "", ""]


def test_a_longer_run_resumes_into_the_stages_and_rates_that_it_would_have_had(
    run, seen, monkeypatch
):
    steps = watch_steps(monkeypatch)
    run.train(**staged(train_cfg__max_epochs=1))
    seen.clear()
    run.train("--resume", **staged())
    assert seen == ["FM", "FM", "M", "M", "", ""]
    rates = [step.settings[-1][0] for step in steps]
    cosine = [0.55 + 0.45 * math.cos(math.pi * step / 8) for step in range(2, 8)]
    assert rates[2:] == pytest.approx([rates[0] * factor for factor in cosine])


def test_a_stage_with_no_span_is_refused(run):
    assert "stages flops, which default_hooks.stages.spans lacks" in run.refusal(**staged("flops"))
    with pytest.raises(InputError, match=r"spans\.strong is \(0, 120\), but must be .* 0 to 1"):
        engine.StagesHook({"strong": (0, 120)})


def test_a_last_batch_of_one_image_leaves_the_norms_statistics_alone(run, monkeypatch):
    counts, after = [], IterTimerHook.after_train_iter

    def counting(hook, runner, *arguments, **options):
        counts.append(runner.model.backbone.bn1.num_batches_tracked.item())
        after(hook, runner, *arguments, **options)

    monkeypatch.setattr(IterTimerHook, "after_train_iter", counting)
    hook = {"type": "mmdino.SmallBatchHook", "least_images": 2}
    run.train(train_dataloader__batch_size=3, train_cfg__max_epochs=2, default_hooks__norms=hook)
    assert counts == [1, 1, 2, 2]


def rates(steps, **options):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=2)
    schedule, values = engine.FlatCosineLR(optimizer, steps, False, **options), []
    for _ in range(steps):
        values.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return values


def test_the_rate_warms_up_stays_flat_and_falls_to_a_constant():
    deim = rates(10, warmup_steps=2, warmup_power=2, decay=(0.4, 0.7), final_ratio=0.5)
    assert deim == pytest.approx([0.5, 2, 2, 2, 2, 1.75, 1.25, 1, 1, 1])
    assert rates(8, warmup_steps=500, warmup_share=0.5) == [0.5, 1, 1.5, 2, 2, 2, 2, 2]


def test_a_training_set_smaller_than_a_whole_batch_is_named_as_the_cause_of_no_steps():
    with pytest.raises(InputError, match="smaller than one batch"):
        rates(0)


def network():
    parts = {name: nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)) for name in ("backbone", "b")}
    return nn.ModuleDict(parts)


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [
        ({"lr_mult": 0.5}, [(2, 3)] * 4),
        ({"lr_mult": 0.5, "norm_lr_mult": 1, "norm_decay_mult": 0}, [(2, 3)] * 2 + [(4, 0)] * 2),
    ],
)
def test_the_backbone_has_its_own_rules(backbone, expected):
    rules = {"backbone": backbone, "flat_decay_mult": 0, "custom_keys": {"b.0.w": {"lr_mult": 2}}}
    config = {"optimizer": {"type": "AdamW", "lr": 4, "weight_decay": 3}, "paramwise_cfg": rules}
    wrapper = build_optim_wrapper(network(), config | {"constructor": "mmdino.BackboneApart"})
    groups = [(group["lr"], group["weight_decay"]) for group in wrapper.optimizer.param_groups]
    assert groups == [*expected, (8, 3), (4, 0), (4, 0), (4, 0)]


@pytest.mark.parametrize("stock", [ExpMomentumEMA, MomentumAnnealingEMA])
def test_an_average_is_stocks_with_the_buffers(stock):
    model, options = network(), {"momentum": 0.1, "gamma": 3}
    model.register_buffer("mask", torch.tensor([-math.inf]), persistent=False)
    ours = getattr(engine, stock.__name__)(model, **options)
    expected = stock(copy.deepcopy(model), update_buffers=True, **options)
    for _ in range(6):
        for tensor in model.state_dict().values():
            tensor.copy_(torch.randn(tensor.shape))
        for average in (ours, expected):
            average.update_parameters(model)
    torch.testing.assert_close(ours.state_dict(), expected.state_dict())
    assert ours.module.mask == -math.inf
