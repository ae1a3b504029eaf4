"""Find the score threshold with the best F1 at each validation, and store it with those weights."""

import os
from typing import Any

from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.checkpoints.threshold import Threshold, threshold_in
from mmdino.compat.runner import built_loops, start_of
from mmdino.data.labels import classes_by_label
from mmdino.data.scoring import Split, match
from mmdino.data.scoring.f1 import IOU, F1Curve
from mmdino.data.scoring.records import Array, rows_of
from mmdino.engine.checkpointing import checkpoint_hook
from mmdino.engine.parts import leaves
from mmdino.registry import HOOKS


@HOOKS.register_module()
class ThresholdHook(Hook):
    """Pools all classes and validation sets, whatever their metrics. It changes no detection.

    mmengine saves before it validates, so the checkpoint of a validated step is written again.
    """

    priority = "NORMAL"  # before the best checkpoint is saved

    def __init__(self) -> None:
        self.split: Split | None = None
        self.rows: dict[str, Array] = {}
        self.threshold: Threshold | None = None
        self.validated_step = -1
        # Of the latest checkpoint, if it has no threshold: its step, and the parts that it holds.
        self.unmarked: tuple[int, set[str]] | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if start_of(runner)[1] and "train" in built_loops(runner):  # never for a fine-tuning
            self.threshold, self.validated_step = (
                threshold_in(checkpoint),
                checkpoint["meta"]["iter"],
            )
            self.before_save_checkpoint(runner, checkpoint)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        step = checkpoint["meta"]["iter"]
        if self.threshold is not None and step == self.validated_step:
            checkpoint["meta"].update(self.threshold.as_meta())
            self.unmarked = None
        else:
            self.unmarked = step, set(checkpoint)

    def before_val_epoch(self, runner: Runner) -> None:
        self.rows = {}

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        for sample in outputs or ():
            # Not every model of mmdet's gives scored boxes.
            instances = getattr(sample, "pred_instances", ())
            if all(key in instances for key in ("bboxes", "scores", "labels")):
                self.rows[sample.get("img_path")] = rows_of(instances)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if "train" not in built_loops(runner):
            return
        # By path, an image that pads two processes' shares to one length counts once.
        shares, self.rows = dist.all_gather_object(self.rows), {}
        rows = {path: own for share in shares for path, own in share.items()}
        self.threshold, self.validated_step = None, runner.iter
        curve = self._curve(runner, rows) if dist.is_main_process() else None
        if curve is not None and (best := curve.best()) is not None:
            self.threshold = Threshold(best, "validation")
            runner.logger.info(
                "The score threshold with the best F1 is {:g}: precision {:.3f}, recall {:.3f}, "
                "F1 {:.3f}.".format(best, *curve.at(best))
            )

    def _curve(self, runner: Runner, rows: dict[str, Array]) -> F1Curve | None:
        """None if the detections cannot be set against the data set's boxes."""
        if self.split is None:
            parts = list(leaves(runner.val_dataloader.dataset))
            is_readable = rows and all(hasattr(part, "get_data_info") for part in parts)
            if not (is_readable and (classes := classes_by_label(parts[0]))):
                return None
            self.split = Split.of(parts, classes)
        split = self.split.only([path in rows for path in self.split.paths])
        detections = split.detections(rows[path] for path in split.paths)
        return F1Curve(detections, match(split.truth, detections, [IOU]))

    def after_val(self, runner: Runner) -> None:
        last = getattr(hook := checkpoint_hook(runner), "last_ckpt", None)
        if not (last and self.threshold and self.unmarked and self.unmarked[0] == runner.iter):
            return
        runner.save_checkpoint(
            *os.path.split(last),
            file_client_args=hook.file_client_args,
            save_optimizer="optimizer" in self.unmarked[1],
            save_param_scheduler="param_schedulers" in self.unmarked[1],
            meta={"epoch": runner.epoch, "iter": runner.iter},
            backend_args=hook.backend_args,
        )
