import json
import os
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from mmdino import Detector, zoo
from mmdino.checkpoints.threshold import Threshold
from mmdino.cli.main import main
from mmdino.utils.runtime import torch_is_at_least
from tests.support import edited, scramble

onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))
pytestmark = pytest.mark.skipif(not torch_is_at_least("2.9"), reason="needs torch 2.9")

NAMES = ["a", "b", "红细胞"]
FACTS = {"classes": NAMES, "category_ids": (7, 3, 5), "pixel_range": (0, 4096)}
SMALL = {
    "backbone": {
        "_delete_": True,
        "type": "mmdino.DINOv2",
        "embed_dims": 16,
        "num_layers": 1,
        "num_heads": 2,
    },
    "encoder.num_layers": 1,
    "decoder.num_layers": 1,
    "num_queries": 40,
    "bbox_head.num_classes": 3,
    "test_cfg.max_per_img": 30,
}


def write_model(folder, name, color_type="color", **edits):
    config = zoo.load(name)
    config.model = edited(config.model, SMALL | edits)
    config.test_dataloader.dataset.pipeline[1].scale = (120, 90)
    config.test_dataloader.dataset.pipeline[0].color_type = color_type
    config.dump(folder / "config.py")
    state = scramble(zoo.build(config.model)).state_dict()
    meta = {"dataset_meta": FACTS} | Threshold(0.42, "validation").as_meta()
    torch.save({"state_dict": state, "meta": meta}, folder / "model.pth")
    return str(folder), str(folder / "m.onnx")


def assert_keeps_tensorrts_rules(file):
    graph = onnx.load(file).graph
    assert [node.op_type for node in graph.node if "images" in node.input] == ["Cast"]
    constants = {tensor.name for tensor in graph.initializer}
    ks = {node.input[1] for node in graph.node if node.op_type == "TopK"}
    assert ks and ks <= constants


def in_onnx_runtime(file, images):
    return onnxruntime.InferenceSession(file).run(None, {"images": images})


def in_openvino(file, images):
    with mock.patch.dict(os.environ, OPENVINO_TELEMETRY_OPTOUT="1"):
        core = pytest.importorskip("openvino").Core()
    return core.compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(images).values()


RESNET = {
    "_delete_": True,
    "type": "ResNet",
    "depth": 18,
    "base_channels": 8,
    "out_indices": (2, 3),
}
GREY = {
    "color_type": "grayscale",
    "backbone": RESNET | {"in_channels": 1, "out_indices": (3,)},
    "data_preprocessor": {"mean": [120], "std": [58], "bgr_to_rgb": False},
}


@pytest.mark.parametrize(
    ("name", "edits"),
    [
        (
            zoo.DINO.config,
            {"num_queries": 200, "backbone": RESNET},
        ),  # more queries than 120x90 has cells
        (zoo.DN_DEFORMABLE_DETR.config, {"num_feature_levels": 2}),
        (zoo.DN_DETR.config, {"decoder.num_layers": 2, "test_cfg.nms": {"iou_threshold": 0.4}}),
        (zoo.DETR.config, {"data_preprocessor.bgr_to_rgb": False}),
        (zoo.DETR.config, GREY),
        (zoo.DFINE.config, {"backbone": {"arch": "B0"}, "decoder.num_layers": 2}),
        (zoo.RTDETR.config, {"backbone": {"base_channels": 8}, "encoder.fusion_units": 1}),
        (zoo.CONDITIONAL_DETR.config, {"decoder.num_layers": 2}),
        (
            zoo.DEFORMABLE_DETR.config,
            {"backbone": RESNET, "decoder.layer_cfg.cross_attn_cfg.num_points": [3, 2, 1]},
        ),
        (
            zoo.DEFORMABLE_DETR.config,
            {
                "backbone": RESNET,
                "as_two_stage": True,
                "with_box_refine": True,
                "num_queries": 200,
                "test_cfg.max_per_img": None,  # so as many as there are cells, in a small image
                "decoder.layer_cfg.cross_attn_cfg.num_points": [1, 2, 3],
            },
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_file_detects_as_the_model_does(name, edits, tmp_path, shapes):
    folder, file = write_model(tmp_path, name, **edits)
    main(["export", folder, file])
    assert {opset.domain for opset in onnx.load(file).opset_import} == {""}
    assert_keeps_tensorrts_rules(file)
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()
    session = onnxruntime.InferenceSession(file)
    assert session.get_inputs()[0].shape == ["batch", "height", "width", 1 if edits is GREY else 3]
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["classes"] == NAMES and metadata["resize"]["scale"] == [120, 90]
    assert metadata["pixel_range"] == [0, 4096] and metadata["category_ids"] == [7, 3, 5]
    assert metadata["score_thr"] == 0.42 and metadata["tile"] is None

    photo = np.asarray(Image.open(shapes / "val" / "0001.jpg").resize((120, 90)))
    photo = photo[..., :1] if edits is GREY else photo
    boxes, scores, labels = (output[0] for output in session.run(None, {"images": photo[None]}))
    expected = Detector(folder, score_thr=0, device="cpu")(photo)
    np.testing.assert_allclose(scores, expected.scores, rtol=1e-3)
    np.testing.assert_allclose(boxes[0], expected.boxes[0], atol=0.05)
    assert labels[0] == expected.labels[0]

    if find_spec("openvino"):
        # A level is then 50 cells wide, so its outer proposals lie on the edge of being valid.
        wide = np.array(Image.open(shapes / "val" / "0001.jpg").resize((800, 64)))
        wide = wide[None, ..., : photo.shape[2]].copy()
        (_, scores, _), (_, expected, _) = in_openvino(file, wide), in_onnx_runtime(file, wide)
        np.testing.assert_allclose(scores, expected, rtol=1e-3)


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    folder = tmp_path_factory.mktemp("static")
    edits = {"backbone": RESNET, "test_cfg.nms": {"iou_threshold": 0.4}}
    model, file = write_model(folder, zoo.DINO.config, **edits)
    main(["export", model, file, "--size", "120x90"])
    return model, file


def test_a_size_fixes_every_shape_and_says_how_to_resize(static):
    assert_keeps_tensorrts_rules(static[1])
    session = onnxruntime.InferenceSession(static[1])
    shapes = [end.shape for end in (*session.get_inputs(), *session.get_outputs())]
    assert shapes == [[1, 90, 120, 3], [1, 30, 4], [1, 30], [1, 30]]
    resize = json.loads(session.get_modelmeta().custom_metadata_map["resize"])
    assert (resize["scale"], resize["keep_ratio"]) == ([120, 90], False)


@pytest.mark.parametrize("runtime", [in_onnx_runtime, in_openvino])
def test_a_static_file_detects_as_the_model_does(runtime, static, shapes):
    photo = np.array(Image.open(shapes / "val" / "0001.jpg").resize((120, 90)))
    boxes, scores, labels = (output[0] for output in runtime(static[1], photo[None]))
    expected = Detector(static[0], score_thr=0, device="cpu")(photo)
    np.testing.assert_allclose(scores[scores > 0], expected.scores, rtol=1e-3)
    np.testing.assert_allclose(boxes[0], expected.boxes[0], atol=0.05)
    assert labels[0] == expected.labels[0]


def test_a_model_of_raw_pixel_values_is_refused_in_a_line(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["export", *write_model(tmp_path, zoo.DETR.config, "unchanged")])
    (line,) = capsys.readouterr().err.splitlines()
    assert "color_type='unchanged'" in line


def test_a_file_that_differs_is_not_written(tmp_path, monkeypatch, capsys):
    from mmdino.apis.export.graph import Graph

    def shifted(graph, images, forward=Graph.forward):
        boxes, *rest = forward(graph, images)
        return boxes + 1, *rest

    monkeypatch.setattr(Graph, "forward", shifted)
    folder, file = write_model(tmp_path, zoo.DETR.config)
    (tmp_path / "m.onnx").write_text("the last export")
    for flags, message in (([], "--force replaces it"), (["--force"], "nothing was written")):
        with pytest.raises(SystemExit):
            main(["export", folder, file, *flags])
        assert message in capsys.readouterr().err
    assert (tmp_path / "m.onnx").read_text() == "the last export" and len(
        list(tmp_path.iterdir())
    ) == 3
