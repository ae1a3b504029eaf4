"""A model's AP and latency from its ONNX file and from PyTorch, on the same resized images."""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from mmcv.transforms import Resize
from mmengine.logging import MMLogger

from mmdino import Detector
from mmdino.apis.benchmark.timing import describe_hardware, interleave, timed
from mmdino.data.metric import CocoMetric
from mmdino.data.reader import read_annotations

CPU = torch.device("cpu")


def onnx_session(file: str | Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would otherwise spin through PyTorch's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(file, options)


def from_pytorch(detector: Detector, pixels: Any) -> list[Any]:
    found = detector(pixels)
    return [found.boxes, found.scores, found.labels]


def from_onnx(session: Any, resize: Resize, pixels: Any) -> list[Any]:
    resized = resize({"img": pixels})["img"]
    boxes, scores, labels = (part[0] for part in session.run(None, {"images": resized[None]}))
    zoom = [resized.shape[axis] / pixels.shape[axis] for axis in (1, 0, 1, 0)]
    return [boxes / zoom, scores, labels]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name in ("model", "onnx", "annotations", "images"):
        parser.add_argument(name)
    args = parser.parse_args()
    MMLogger.get_current_instance().setLevel("ERROR")
    detector = Detector(args.model, score_thr=0, device=CPU)
    assert detector.prepare.resize is not None
    session = onnx_session(args.onnx)
    subjects = {
        "PyTorch": partial(from_pytorch, detector),
        "ONNX Runtime": partial(from_onnx, session, Resize(**detector.prepare.resize)),
    }
    metrics = {name: CocoMetric(args.annotations) for name in subjects}
    pictures = read_annotations(args.annotations).images

    def seconds(name: str, detect: Callable[[Any], list[Any]], step: int) -> float:
        pixels, outputs = (
            detector.prepare(Path(args.images, pictures[step].file)).picture,
            list[Any](),
        )
        spent = timed(lambda: outputs.extend(detect(pixels)), CPU)
        found = dict(zip(("bboxes", "scores", "labels"), map(torch.tensor, outputs), strict=True))
        sample = {"img_id": pictures[step].id, "ori_shape": pixels.shape, "pred_instances": found}
        metrics[name].process({}, [sample])
        return spent

    turns = {name: partial(seconds, name, detect) for name, detect in subjects.items()}
    timings = interleave(turns, steps=len(pictures) - 1, warmup=1)
    print(f"{describe_hardware(CPU)}, onnxruntime {onnxruntime.__version__}")
    for name, metric in metrics.items():
        metric.dataset_meta = {"classes": detector.classes}
        ap = metric.evaluate(len(pictures))["coco/bbox_mAP"]
        print(f"{name}: {100 * ap:.1f} AP, {timings[name]} ms")


if __name__ == "__main__":
    main()
