"""A model's AP and latency in PyTorch, and from its ONNX file in each installed runtime."""

import os
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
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
Runtime = Callable[[Any], list[Any]]  # an image -> its boxes, scores and labels


def _in_onnx_runtime(file: Path) -> Runtime:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would otherwise spin through the others' turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options)
    return lambda pixels: [part[0] for part in session.run(None, {"images": pixels[None]})]


def _in_openvino(file: Path, precision: str) -> Runtime:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # or its import reports to Intel
    options = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    compiled = import_module("openvino").Core().compile_model(file, "CPU", options)
    return lambda pixels: [part[0] for part in compiled(pixels[None]).values()]


RUNTIMES: dict[str, Callable[[Path], Runtime]] = {"ONNX Runtime": _in_onnx_runtime}
if find_spec("openvino"):
    RUNTIMES["OpenVINO"] = partial(_in_openvino, precision="f32")
    RUNTIMES["OpenVINO in bfloat16"] = partial(_in_openvino, precision="bf16")


def describe_runtimes() -> str:
    names = filter(find_spec, ("onnxruntime", "openvino"))
    return ", ".join([describe_hardware(CPU), *(f"{name} {version(name)}" for name in names)])


def from_pytorch(detector: Detector, pixels: Any) -> list[Any]:
    found = detector(pixels)
    return [found.boxes, found.scores, found.labels]


def from_onnx(runtime: Runtime, resize: Resize, pixels: Any) -> list[Any]:
    resized = resize({"img": pixels})["img"]
    boxes, scores, labels = runtime(resized)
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
    resize = Resize(**detector.prepare.resize)
    subjects = {
        "PyTorch": partial(from_pytorch, detector),
        **{name: partial(from_onnx, load(args.onnx), resize) for name, load in RUNTIMES.items()},
    }
    metrics = {name: CocoMetric(args.annotations) for name in subjects}
    pictures = read_annotations(args.annotations).images

    def seconds(name: str, detect: Runtime, step: int) -> float:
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
    print(describe_runtimes())
    for name, metric in metrics.items():
        metric.dataset_meta = {"classes": detector.classes}
        ap = metric.evaluate(len(pictures))["coco/bbox_mAP"]
        print(f"{name}: {100 * ap:.1f} AP, {timings[name]} ms")


if __name__ == "__main__":
    main()
