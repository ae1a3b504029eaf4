"""Trace the graph, prove it in ONNX Runtime, and only then write it."""

import json
import logging
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch

from mmdino.apis.detect import Detector
from mmdino.apis.export.graph import INPUT, OUTPUTS, Graph
from mmdino.apis.export.proof import Agreement, prove
from mmdino.data.loading import gives_bytes
from mmdino.errors import InputError
from mmdino.utils.runtime import torch_is_at_least

OPSET = 18
TRACED = 2, 357, 491  # sizes of 1, or equal ones, would be taken for fixed


def _trace(graph: Graph, channels: int) -> onnx.ModelProto:
    axes = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)  # type: ignore[attr-defined]
    example = torch.zeros((*TRACED, channels), dtype=torch.uint8)
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            graph,
            (example,),
            input_names=[INPUT],
            output_names=OUTPUTS,
            opset_version=OPSET,
            dynamo=True,
            dynamic_shapes=(axes,),
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _tidy(proto: onnx.ModelProto) -> None:
    for dimension, name in zip(
        proto.graph.input[0].type.tensor_type.shape.dim, ("batch", "height", "width"), strict=False
    ):
        dimension.dim_param = name
    for output in proto.graph.output:
        batch, detections, *_ = output.type.tensor_type.shape.dim
        batch.dim_param, detections.dim_param = "batch", "detections"
    # These hold the tracer's names for the sizes, and stack traces with the user's paths.
    proto.graph.ClearField("value_info")
    for holder in (proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output):
        holder.ClearField("metadata_props")


def export(detector: Detector, out: Path) -> list[Agreement]:
    if not torch_is_at_least("2.9"):
        raise InputError(f"Export needs torch 2.9 or later, and this is {torch.__version__}.")
    loader = detector.prepare.loader
    if detector.prepare.custom_loader or not gives_bytes(loader):
        raise InputError(
            f"Export needs a model of 8-bit colour or grey images, and {detector.weights} is "
            "loaded with color_type='unchanged' or by a loader of its own."
        )
    try:
        channels = 1 if loader.color_type.startswith("grayscale") else 3
        proto = _trace(Graph(detector.model).eval(), channels)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"torch cannot export {detector.weights} for any size: {cause}") from error
    if foreign := {node.op_type for node in proto.graph.node if node.domain not in ("", "ai.onnx")}:
        raise InputError(f"{detector.weights} needs operators beyond ONNX's own: {foreign}.")
    _tidy(proto)
    metadata = {
        "classes": list(detector.classes),
        "score_thr": detector.model.bbox_head.detection.score_thr,
        "category_ids": detector.category_ids,
        "resize": detector.prepare.resize,
        "other_steps": detector.prepare.other_steps,
        **loader.rendering._asdict(),
    }
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
    with TemporaryDirectory(dir=out.parent) as staging:
        staged = Path(staging, out.name)
        staged.write_bytes(proto.SerializeToString())
        onnx.checker.check_model(staged)
        agreements = prove(staged, detector.model)
        staged.replace(out)
    return agreements
