"""Trace the graph, prove it in ONNX Runtime, and only then write it."""

import json
import logging
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import onnx
import torch

from mmdino.apis.detect import Detector
from mmdino.apis.export.graph import INPUT, OUTPUTS, Graph
from mmdino.apis.export.proof import UNTRACED, Agreement, Shape, prove
from mmdino.data.loading import gives_bytes
from mmdino.errors import InputError
from mmdino.utils.runtime import torch_is_at_least

OPSET = 18
TRACED = 2, 357, 491  # sizes of 1, or equal ones, would be taken for fixed
PLAIN_RESIZE = {"backend": "cv2", "interpolation": "bilinear"}


class Exported(NamedTuple):
    agreements: list[Agreement]
    metadata: dict[str, Any]


def _trace(graph: Graph, channels: int, fixed: Shape | None) -> onnx.ModelProto:
    axes = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)  # type: ignore[attr-defined]
    example = torch.zeros((*(fixed or TRACED), channels), dtype=torch.uint8)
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
            dynamic_shapes=None if fixed else (axes,),
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _name_axes(proto: onnx.ModelProto) -> None:
    for dimension, name in zip(
        proto.graph.input[0].type.tensor_type.shape.dim, ("batch", "height", "width"), strict=False
    ):
        dimension.dim_param = name
    for output in proto.graph.output:
        batch, detections, *_ = output.type.tensor_type.shape.dim
        batch.dim_param, detections.dim_param = "batch", "detections"


def _cast_first(proto: onnx.ModelProto) -> None:
    """Leave the cast as the only reader of the bytes, since TensorRT allows them no other."""
    nodes = proto.graph.node
    cast = next(node for node in nodes if node.op_type == "Cast" and INPUT in node.input)
    nodes.remove(cast)
    for node in nodes:
        if node.op_type == "Shape" and INPUT in node.input:
            node.input[0] = cast.output[0]
    nodes.insert(0, cast)


def _forget_the_tracer(proto: onnx.ModelProto) -> None:
    # These hold the tracer's names for the sizes, and stack traces with the user's paths.
    proto.graph.ClearField("value_info")
    for holder in (proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output):
        holder.ClearField("metadata_props")


def _metadata(detector: Detector, size: tuple[int, int] | None) -> dict[str, Any]:
    resize, steps = detector.prepare.resize, detector.prepare.other_steps
    if size is not None:  # the image is stretched to fill the input, which leaves nothing to pad
        resize = (resize or PLAIN_RESIZE) | {"scale": size, "keep_ratio": False}
        steps = [step for step in steps if step != "Pad"]
    return {
        "classes": list(detector.classes),
        "score_thr": detector.threshold.value,
        "category_ids": detector.category_ids,
        "resize": resize,
        "other_steps": steps,
        "tile": detector.tile,
        **detector.prepare.loader.rendering._asdict(),
    }


def export(detector: Detector, out: Path, size: tuple[int, int] | None = None) -> Exported:
    """With a `size`, as (width, height), the graph is static and takes one image of that size."""
    if not torch_is_at_least("2.9"):
        raise InputError(f"Export needs torch 2.9 or later, and this is {torch.__version__}.")
    loader = detector.prepare.loader
    if detector.prepare.custom_loader or not gives_bytes(loader):
        raise InputError(
            f"Export needs a model of 8-bit colour or grey images, and {detector.weights} is "
            "loaded with color_type='unchanged' or by a loader of its own."
        )
    fixed = None if size is None else (1, size[1], size[0])
    try:
        channels = 1 if loader.color_type.startswith("grayscale") else 3
        proto = _trace(Graph(detector.model).eval(), channels, fixed)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        sizes = "any size (try --size)" if size is None else "{}x{}".format(*size)
        raise InputError(f"torch cannot export {detector.weights} for {sizes}: {cause}") from error
    if foreign := {node.op_type for node in proto.graph.node if node.domain not in ("", "ai.onnx")}:
        raise InputError(f"{detector.weights} needs operators beyond ONNX's own: {foreign}.")
    if fixed is None:
        _name_axes(proto)
    _cast_first(proto)
    _forget_the_tracer(proto)
    metadata = _metadata(detector, size)
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
    with TemporaryDirectory(dir=out.parent) as staging:
        staged = Path(staging, out.name)
        staged.write_bytes(proto.SerializeToString())
        onnx.checker.check_model(staged)
        agreements = prove(staged, detector.model, [fixed] if fixed else UNTRACED)
        staged.replace(out)
    return Exported(agreements, metadata)
