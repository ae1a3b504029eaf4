import math
from types import SimpleNamespace

import pytest
import torch
from mmdet.evaluation import bbox_overlaps

from mmdino import Detector
from mmdino.apis.detect import detector as detecting
from mmdino.apis.export.graph import Graph
from mmdino.apis.export.suppression import as_onnx
from mmdino.errors import InputError
from mmdino.models.heads.detections import DetectionSettings
from mmdino.models.heads.suppression import Suppression
from mmdino.records import Predictions
from mmdino.utils.runtime import torch_is_at_least
from tests.inference.folders import write_folder
from tests.support import build, make_batch, narrow_dino, scramble

# The first two boxes have an IoU of 0.6, and the third lies apart.
PREDICTIONS = Predictions(
    torch.tensor([[0.9, 0.01], [0.8, 0.7], [0.02, 0.5]]).logit()[None, None],
    torch.tensor([[0.3, 0.5, 0.4, 0.2], [0.4, 0.5, 0.4, 0.2], [0.8, 0.1, 0.2, 0.2]])[None, None],
)
HARD = {"type": "nms", "iou_threshold": 0.5}
GAUSSIAN = {"type": "soft_nms", "method": "gaussian", "sigma": 1.0}


@pytest.mark.parametrize(
    ("settings", "scores", "labels", "queries"),
    [
        ({"nms": HARD}, [0.9, 0.7, 0.5], [0, 1, 1], [0, 1, 2]),
        ({"nms": HARD | {"iou_threshold": 0.7}}, [0.9, 0.8, 0.7], [0, 0, 1], [0, 1, 1]),
        ({"nms": HARD | {"class_agnostic": True}}, [0.9, 0.5, 0], [0, 1, 0], [0, 2, 0]),
        ({"nms": HARD, "nms_pre": 3}, [0.9, 0.7, 0], [0, 1, 0], [0, 1, 0]),
        (
            {"nms": HARD | {"type": "soft_nms"}, "max_per_img": 4},
            *([0.9, 0.7, 0.5, 0.8 * 0.4], [0, 1, 1, 0], [0, 1, 2, 1]),
        ),
        ({"nms": GAUSSIAN}, [0.9, 0.7, 0.8 * math.exp(-0.36)], [0, 1, 0], [0, 1, 1]),
    ],
)
def test_nms_runs_before_the_cut_to_max_per_img(settings, scores, labels, queries):
    detections = DetectionSettings(**settings).select(PREDICTIONS, sigmoid=True)
    assert detections.scores[0].tolist() == pytest.approx(scores, abs=1e-5)
    assert detections.labels[0].tolist() == labels and detections.queries[0].tolist() == queries


def test_boxes_beyond_the_edge_do_not_meet_those_of_another_class():
    corners, scores = torch.tensor([[50.0, 50, 99, 99], [-50, -50, 5, 5]]), torch.tensor([0.9, 0.8])
    assert torch.equal(Suppression(0.5)(corners, scores, torch.tensor([0, 1])), scores)


def survivors(boxes, labels, threshold, agnostic):
    """Of boxes that come best first."""
    clashes = (bbox_overlaps(boxes, boxes) > threshold) & (agnostic | (labels[:, None] == labels))
    kept = []
    for index in range(len(boxes)):
        kept += [] if clashes[index, kept].any() else [index]
    return kept


@pytest.mark.parametrize("agnostic", [False, True])
@pytest.mark.parametrize("clip", [False, True])
@torch.no_grad()
def test_predict_keeps_what_greedy_nms_keeps(agnostic, clip):
    settings = {"max_per_img": 150, "clip_boxes": clip}
    plain = scramble(build(narrow_dino(test_cfg=settings))).eval()
    nms = {"type": "nms", "iou_threshold": 0.1, "class_agnostic": agnostic}
    model = build(narrow_dino(test_cfg=settings | {"nms": nms})).eval()
    model.load_state_dict(plain.state_dict())
    for every, few in zip(plain.predict(*make_batch()), model.predict(*make_batch()), strict=True):
        every, few = every.pred_instances, few.pred_instances
        kept = survivors(every.bboxes.numpy(), every.labels.numpy(), 0.1, agnostic)
        assert 0 < len(kept) < 150
        torch.testing.assert_close(few.to_dict(), every[kept].to_dict())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nms": 0.5}, r"test_cfg\.nms is 0\.5, but must be a dict"),
        ({"nms": {"type": "nms"}}, r"test_cfg\.nms needs the option 'iou_threshold'"),
        ({"nms": HARD | {"type": "print"}}, r"nms\.type is 'print', but must be 'nms' or 'soft"),
        ({"nms": HARD | {"iou_threshold": 70}}, r"nms\.iou_threshold is 70, but must be .* 0 to 1"),
        ({"nms": {"iou_thr": 0.5}}, "Did you mean 'iou_threshold'"),
        ({"nms": HARD | {"min_score": 0.1}}, r"nms\.min_score would do nothing"),
        ({"nms": HARD | {"offset": 1}}, r"nms\.offset is 1, but must be 0"),
        ({"nms": GAUSSIAN | {"sigma": 0}}, r"nms\.sigma is 0, but must be above 0"),
        ({"nms_pre": 100}, r"nms_pre would do nothing without model\.test_cfg\.nms"),
    ],
)
def test_a_faulty_option_is_refused_when_the_model_is_built(settings, message):
    with pytest.raises(InputError, match=message):
        build(narrow_dino(test_cfg=settings))


def write_model(folder, **nms):
    test_cfg = {"max_per_img": 150, "nms": {"type": "nms", "iou_threshold": 0.1} | nms}
    return str(write_folder(folder, narrow_dino(test_cfg=test_cfg)))


def test_a_detector_and_its_explanation_hold_only_survivors(tmp_path, shapes, monkeypatch):
    detector = Detector(write_model(tmp_path, class_agnostic=True), score_thr=0)
    result = detector(shapes / "val" / "0001.jpg")
    assert 0 < len(survivors(result.boxes, result.labels, 0.1, True)) == len(result.boxes) < 30
    monkeypatch.setattr(detecting, "draw_traces", lambda _, traces, *rest: traces)
    traces = detector.explain(shapes / "val" / "0001.jpg", top=150)
    assert [trace.score for trace in traces] == pytest.approx(result.scores.tolist(), rel=1e-4)


@pytest.mark.skipif(not torch_is_at_least("2.9"), reason="needs torch 2.9")
@pytest.mark.parametrize("agnostic", [False, True])
def test_onnx_removes_the_same_boxes_at_another_batch_size(agnostic):
    onnxruntime = pytest.importorskip("onnxruntime")
    settings = DetectionSettings(120, nms={"iou_threshold": 0.3, "class_agnostic": agnostic})
    rescore = as_onnx(SimpleNamespace(detection=settings, num_classes=3))

    class Selection(torch.nn.Module):
        def forward(self, logits, boxes):
            return settings.select(Predictions(logits[None], boxes[None]), True, rescore)[:3]

    logits, boxes = torch.randn(3, 40, 3), torch.rand(3, 40, 4)
    batch = {0: torch.export.Dim.DYNAMIC}
    program = torch.onnx.export(
        Selection().eval(), (logits[:2], boxes[:2]), dynamo=True, dynamic_shapes=(batch, batch)
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    outputs = session.run(None, {"logits": logits.numpy(), "boxes": boxes.numpy()})
    expected = settings.select(Predictions(logits[None], boxes[None]), True)
    assert not expected.scores[:, -1].any()
    torch.testing.assert_close(tuple(map(torch.from_numpy, outputs)), expected[:3])


def test_export_refuses_soft_nms(tmp_path):
    with pytest.raises(InputError, match="soft_nms, which ONNX has no operator for"):
        Graph(Detector(write_model(tmp_path, type="soft_nms")).model)
