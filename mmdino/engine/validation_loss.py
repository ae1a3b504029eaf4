"""The training loss, less its denoising terms, on the validation set."""

from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.engine.parts import detector_of, true_boxes
from mmdino.registry import HOOKS


@HOOKS.register_module()
class ValidationLossHook(Hook):
    """Adds `loss` to the validation metrics, for a second forward pass of each image."""

    priority = "HIGHEST"  # before the metrics are logged

    def before_val_epoch(self, runner: Runner) -> None:
        self.losses: list[float] = []
        self.truth = true_boxes(runner.val_dataloader.dataset)

    @torch.no_grad()
    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        model = detector_of(runner)
        batch = model.data_preprocessor(data_batch, False)
        samples = [sample.new() for sample in batch["data_samples"]]
        for sample in samples:
            truth = sample.gt_instances = self.truth[sample.img_path].to(batch["inputs"].device)
            scale = tuple(sample.get("scale_factor", (1, 1)))  # a pipeline need not resize
            truth.bboxes = truth.bboxes * truth.bboxes.new_tensor(scale * 2)
        self.losses.append(model.parse_losses(model.loss(batch["inputs"], samples))[0].item())

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        losses = [loss for share in dist.all_gather_object(self.losses) for loss in share]
        metrics["loss"] = sum(losses) / len(losses)
