"""Log the papers' measures at each validation, from the pass that it makes anyway."""

from contextlib import ExitStack
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.engine.convergence_measures import (
    Observation,
    count_duplicates,
    instability,
    top_distance,
)
from mmdino.engine.parts import detector_of, true_boxes
from mmdino.errors import InputError
from mmdino.models.detectors.base import SetDetector
from mmdino.records import Predictions, Targets
from mmdino.registry import HOOKS

SMALL_AREA = 32 * 32


@HOOKS.register_module()
class ConvergenceHook(Hook):
    """Adds `instability`, `atd`, `atd_small` and `duplicates` to the validation metrics."""

    priority = "HIGHEST"  # before the metrics are logged

    def __init__(self, k: int = 100, score_thr: float = 0.3) -> None:
        self.k, self.score_thr = k, score_thr
        self.before: dict[str, Observation] = {}

    def before_run(self, runner: Runner) -> None:
        if not isinstance(detector_of(runner), SetDetector):
            raise InputError("ConvergenceHook needs one of mmdino's models.")

    def before_val_epoch(self, runner: Runner) -> None:
        self.truth = true_boxes(runner.val_dataloader.dataset)
        self.now: dict[str, Observation] = {}
        model, self.watching = detector_of(runner), ExitStack()
        self.watching.enter_context(model.decoder.register_forward_pre_hook(self._see_queries))
        self.watching.enter_context(model.bbox_head.register_forward_hook(self._see_predictions))

    def _see_queries(self, decoder: Any, inputs: Any) -> None:
        self.anchors = inputs[0].anchors  # DETR has none

    def _see_predictions(self, head: Any, inputs: Any, predictions: Predictions) -> None:
        self.last_layer = predictions.map(lambda part: part[-1:].cpu())

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        truths = [self.truth[sample.img_path] for sample in outputs]
        sizes = [sample.ori_shape[:2] for sample in outputs]
        targets = Targets.pad([t.labels for t in truths], [t.bboxes for t in truths], sizes)
        pairs = detector_of(runner).bbox_head.assigner.match(self.last_layer, targets)
        for image, (sample, truth) in enumerate(zip(outputs, truths, strict=True)):
            queries, boxes = (part[pairs.images == image] for part in pairs[1:])
            matches = torch.full(self.last_layer.boxes.shape[2:3], -1, dtype=torch.int32)
            matches[queries] = boxes.int()
            if self.anchors is None:
                distances, boxes = torch.zeros(0), boxes[:0]
            else:
                offsets = self.anchors[image].cpu()[queries]
                offsets = offsets - targets.boxes[image, boxes, : offsets.shape[1]]
                distances = offsets.abs().sum(1)
            small = (truth.bboxes[boxes, 2:] - truth.bboxes[boxes, :2]).prod(1) < SMALL_AREA
            found = sample.pred_instances[sample.pred_instances.scores > self.score_thr].cpu()
            duplicates = count_duplicates(found.bboxes, found.labels, truth.bboxes, truth.labels)
            self.now[sample.img_path] = Observation(
                matches, distances, small, len(found), duplicates
            )

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self.watching.close()
        # By path, an image that pads two processes' shares to one length counts once.
        now = {
            key: seen for share in dist.all_gather_object(self.now) for key, seen in share.items()
        }
        detections = sum(seen.detections for seen in now.values())
        values = {
            "instability": instability(self.before, now) if self.before else None,
            "atd": top_distance([seen.distances for seen in now.values()], self.k),
            "atd_small": top_distance(
                [seen.distances[seen.small] for seen in now.values()], self.k
            ),
            "duplicates": sum(seen.duplicates for seen in now.values()) / max(1, detections),
        }
        metrics.update({name: value for name, value in values.items() if value is not None})
        self.before = now
