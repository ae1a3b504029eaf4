"""confusion_matrix and analyze_results, which read what `mmdino test --out` wrote."""

from argparse import Namespace
from multiprocessing.pool import ThreadPool
from types import SimpleNamespace
from typing import Any
from unittest import mock

import cv2
from matplotlib import pyplot
from matplotlib.patheffects import withStroke
from mmengine.config import Config
from mmengine.registry import init_default_scope

from mmdino.apis.tools.common import build_dataset, need_dataloader
from mmdino.apis.tools.pickles import Result, align, read_results
from mmdino.compat.mmdet_tools import replace
from mmdino.data.loading import LoadImage
from mmdino.engine.parts import leaves
from mmdino.errors import InputError
from mmdino.models.heads.suppression import Suppression

MOST_CLASSES = 150  # the figure grows by 90 pixels a class, both ways
SMALLEST_FIGURE = 6.0, 4.8  # inches


def _tested(tool: Any, args: Namespace, config: Config) -> tuple[Any, list[Result]]:
    """Hand the tool the test set, under the test's classes, and the results in its order."""
    results = read_results(args.prediction_path)
    init_default_scope(config.get("default_scope", "mmdet"))
    dataset = build_dataset(need_dataloader(config, "test").dataset)
    results = align(results, args.prediction_path, dataset, config)
    replace(tool, DATASETS=SimpleNamespace(build=lambda _: dataset), load=lambda _: results)
    return dataset, results


def confusion_matrix(tool: Any, args: Namespace, config: Config) -> None:
    dataset, results = _tested(tool, args, config)
    if (count := len(dataset.metainfo["classes"])) > MOST_CLASSES:
        raise InputError(
            f"The figure holds up to {MOST_CLASSES} classes, not {count:,}. Use `mmdino report`."
        )
    if args.nms_iou_thr:  # the tool's own NMS parts the boxes from their scores
        suppress, args.nms_iou_thr = Suppression(args.nms_iou_thr), None
        for result in results:
            boxes = result["pred_instances"]
            kept = suppress(boxes["bboxes"], boxes["scores"], boxes["labels"]) > 0
            result["pred_instances"] = {k: boxes[k][kept] for k in ("bboxes", "scores", "labels")}

    def subplots(figsize: tuple[float, float], **options: Any) -> Any:
        """At half an inch a class, the labels of a few classes leave no room for the matrix."""
        return pyplot.subplots(figsize=max(figsize, SMALLEST_FIGURE), **options)

    def savefig(path: str, **options: Any) -> None:
        """The shares are written in white, on cells that may be yellow."""
        for text in pyplot.gcf().axes[0].texts:
            text.set_path_effects([withStroke(linewidth=1.5, foreground="black")])
        pyplot.savefig(path, **options)

    replace(tool, plt=mock.Mock(wraps=pyplot, subplots=subplots, savefig=savefig))


def analyze_results(tool: Any, args: Namespace, config: Config) -> None:
    if args.topk < 1:
        raise InputError(f"--topk is {args.topk}, but must be 1 or more.")
    options = need_dataloader(config, "test").dataset
    if not options.get("pipeline"):
        raise InputError("This tool needs a plain data set in test_dataloader, and not a wrapper.")
    # The tool would take these from training's pipeline, where it knows only mmcv's loader.
    options.pipeline = [options.pipeline[0], {"type": "LoadAnnotations", "with_bbox": True}]
    options.test_mode, config.train_dataloader = True, {"dataset": {"type": "", "pipeline": []}}
    dataset, _ = _tested(tool, args, config)
    load = next(leaves(dataset)).pipeline.transforms[0]

    def imread(path: str, channel_order: str) -> Any:
        pixels = load({"img_path": path, "sample_idx": 0})["img"]
        if getattr(load, "to_float32", False) and pixels.max() <= 255:
            pixels = pixels.astype("uint8")
        return cv2.cvtColor(LoadImage().render(pixels), cv2.COLOR_BGR2RGB)

    config.pop("runner_type", None)
    replace(
        tool,
        get_loading_pipeline=lambda _: options.pipeline,
        mmcv=SimpleNamespace(imread=imread),
        # It would start four processes for each image.
        Pool=ThreadPool,
        # Boxes need no runner, and building one writes the config over any file of its name.
        Runner=SimpleNamespace(from_cfg=lambda _: SimpleNamespace(test_evaluator=None)),
    )
