import copy
import pickle

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.structures import InstanceData
from PIL import Image

from mmdino import zoo
from mmdino.apis.init import pipelines
from mmdino.cli.run_views import add_views
from mmdino.errors import InputError
from mmdino.models.detectors import SetDetector
from mmdino.models.tta import FusionTTAModel
from mmdino.records import Outputs, Predictions
from mmdino.utils.boxes import from_corners
from tests.exports import HEIGHT, NAMES, WIDTH
from tests.runs import tiny_config
from tests.support import build, edited, narrow_dino

BOX = [8, 8, 24, 16]  # off both axes, so that a wrong flip shows
LOAD, PACK = {"type": "mmdino.LoadImage"}, {"type": "PackDetInputs", "meta_keys": ("img_id",)}
PACK["meta_keys"] += ("img_path", "ori_shape", "img_shape", "scale_factor")
FIT = {"type": "Resize", "scale": (128, 128), "keep_ratio": True}
STRETCH = {"type": "Resize", "scale": (320, 320), "keep_ratio": False, "backend": "pillow"}
PAD = {"type": "Pad", "size": (160, 160)}
FLIPS = [{"type": "RandomFlip", "prob": chance} for chance in (1.0, 0.0)]
ANY_SIZE = {"type": "RandomChoiceResize", "scales": [(64, 64), (96, 96)]}
SIZES = [FIT, FIT | {"scale": (96, 96)}]
STOCK_MERGE = {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100}


def views_of(*stages):
    return [LOAD, {"type": "TestTimeAug", "transforms": [*stages, [PACK]]}]


def training(*steps):
    return {"train_dataloader__dataset__pipeline": [LOAD, *steps, PACK]}


def write_weights(run, **edits):
    state = zoo.build(Config.fromfile(run.config(**edits)).model).state_dict()
    path = run.folder / "weights.pth"
    torch.save({"state_dict": state, "meta": {"dataset_meta": {"classes": NAMES}}}, path)
    return path


@pytest.fixture
def seen(export, monkeypatch):
    """Paint BOX white, and make the network one that finds it. This gets each batch's shape."""
    shapes, pixels = [], np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255
    for path in export.images.iterdir():
        Image.fromarray(pixels).save(path, quality=100)

    def find_white(model, images, sizes, targets, all_layers):
        shapes.append(tuple(images.shape[2:]))
        boxes = []
        for image, (height, width) in zip(images, sizes, strict=True):
            places = (image[0] > 0.1).nonzero().flip(1)
            corners = torch.cat([places.amin(0), places.amax(0) + 1])
            boxes.append(from_corners(corners / corners.new_tensor([width, height] * 2)))
        logits = images.new_tensor([2.0, -9, -9]).expand(1, len(images), 1, 3)
        return Outputs(Predictions(logits, torch.stack(boxes)[None, :, None]), None, None)

    monkeypatch.setattr(SetDetector, "run", find_white)
    return shapes


@pytest.mark.parametrize(
    ("steps", "edits", "shapes"),
    [
        ([FIT], {}, [(96, 128)] * 2),
        ([FIT, PAD], {"test_dataloader__batch_size": 3}, [(160, 160)] * 2),
        (
            [STRETCH],
            training({"type": "RandomFlip", "prob": 0.5, "direction": ["vertical", "diagonal"]}),
            [(320, 320)] * 3,
        ),
        ([STRETCH], training(ANY_SIZE), [(320, 320), (288, 288), (352, 352)]),
        ([FIT, PAD], training(ANY_SIZE), [(160, 160), (128, 128), (192, 192)]),
        ([], training(FLIPS[1], ANY_SIZE), [(48, 64), (43, 58), (53, 70)]),
        ([FIT], training(FIT), [(96, 128)]),
        ([], {"tta_pipeline": views_of(SIZES, FLIPS, [PAD])}, [(160, 160)] * 4),
        (
            [],
            {
                "tta_pipeline": views_of(SIZES),
                "tta_model": {"type": "DetTTAModel", "tta_cfg": STOCK_MERGE},
            },
            [(96, 128), (72, 96)],
        ),
    ],
    ids=[
        *("flip", "pad", "other flips", "no flip", "no flip, pad", "no resize", "one size"),
        *("own", "own model"),
    ],
)
def test_all_views_of_an_object_merge_into_its_one_true_box(run, seen, steps, edits, shapes):
    edits |= {
        "test_dataloader__dataset__pipeline": [LOAD, *steps, PACK],
        "default_hooks__batching": None,
    }
    out = run.folder / "out.pkl"
    run.test(write_weights(run), "--tta", "--out", out, model__test_cfg__score_thr=0.5, **edits)
    assert seen == shapes * 2
    results = pickle.loads(out.read_bytes())
    assert len(results) == 4
    for result in results:
        np.testing.assert_allclose(result["pred_instances"]["bboxes"], [BOX], atol=0.7)


def test_a_stock_model_gets_mmdets_merging(run):
    model = Config.fromfile(zoo.STOCK_CONFIGS / "_base_/models/retinanet_r50_fpn.py").model
    small = {
        "backbone": {"depth": 18, "base_channels": 4, "init_cfg": None},
        "neck": {"in_channels": [4, 8, 16, 32], "out_channels": 8},
        "bbox_head": {"num_classes": 3, "in_channels": 8, "feat_channels": 8},
    }
    model, out = {**edited(model, small), "_delete_": True}, run.folder / "out.pkl"
    log = run.test(write_weights(run, model=model), "--tta", "--out", out, model=model)
    assert "flips (horizontal), merged by DetTTAModel" in log
    assert {len(r["pred_instances"]["scores"]) for r in pickle.loads(out.read_bytes())} == {100}


@pytest.mark.parametrize(("preset", "has_sizes"), [("dino_small", False), ("dino_r50", True)])
def test_the_flip_that_init_leaves_out_stays_out(preset, has_sizes):
    config = zoo.load(f"finetune/{preset}.py")
    assert "flips (horizontal)" in add_views(copy.deepcopy(config))
    pipelines.remove_flip(config)
    assert ("a smaller and a larger one" in (add_views(config) or "")) == has_sizes
    assert "'prob': 1.0" not in str(config.test_dataloader)


@pytest.mark.parametrize(("classes", "flips"), [(("cat", "dog"), True), (("left", "up"), False)])
def test_with_no_training_set_the_class_names_decide_on_the_flip(export, classes, flips):
    config = tiny_config(export)
    config.train_dataloader, config.test_dataloader.dataset.metainfo = None, {"classes": classes}
    assert (add_views(config) is not None) == flips


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [(views_of([PAD], FLIPS), "flips after its Pad"), ([LOAD, PACK], "has no TestTimeAug")],
)
def test_a_pipeline_whose_views_cannot_merge_is_refused(export, pipeline, message):
    config = tiny_config(export)
    config.tta_pipeline = pipeline
    with pytest.raises(InputError, match=message):
        add_views(config)


def merged(plain, flipped, **test_cfg):
    """Each view has rows of (left, right, score, label), in an image that is 100 wide."""
    views = []
    for rows, flip in ((plain, False), (flipped, True)):
        left, right, scores, labels = torch.tensor(rows).float().view(-1, 4).T
        boxes = torch.stack([left, 0 * left, right, 0 * left + 10], 1)
        meta = {"ori_shape": (50, 100), "flip": flip, "flip_direction": "horizontal"}
        detections = InstanceData(bboxes=boxes, scores=scores, labels=labels.long())
        views.append(DetDataSample(pred_instances=detections, metainfo=meta))
    model = FusionTTAModel(build(narrow_dino(test_cfg=test_cfg)))
    result = model.merge_preds([views])[0].pred_instances
    return torch.column_stack([result.bboxes[:, ::2], result.scores, result.labels])


@pytest.mark.parametrize(
    ("plain", "flipped", "test_cfg", "expected"),
    [
        ([[10, 50, 0.6, 0]], [[46, 86, 0.2, 0]], {}, [[11, 51, 0.6, 0]]),
        ([[-10, 50, 0.5, 0]], [[50, 114, 0.5, 0]], {"clip_boxes": False}, [[-12, 50, 0.5, 0]]),
        ([[10, 50, 0.6, 0], [11, 50, 0.5, 0]], [], {}, [[10, 50, 0.6, 0], [11, 50, 0.5, 0]]),
        (
            [[10, 50, 0.9, 0]],
            [[46, 86, 0.9, 0], [50, 90, 0.1, 0]],
            {},
            [[12, 52, 0.9, 0], [10, 50, 0.1, 0]],
        ),
        ([[10, 50, 0.4, 0]], [[50, 90, 0.6, 1]], {}, [[10, 50, 0.6, 1], [10, 50, 0.4, 0]]),
        ([[10, 50, 0.4, 0]], [[50, 90, 0.6, 1]], {"one_label_per_box": True}, [[10, 50, 0.6, 1]]),
        ([[10, 50, 0.4, 0]], [[10, 20, 0.6, 0]], {"max_per_img": 1}, [[80, 90, 0.6, 0]]),
        (
            [[10, 50, 0.7, 0]],
            [[30, 70, 0.6, 0]],
            {"nms": {"iou_threshold": 0.3}},
            [[10, 50, 0.7, 0]],
        ),
        ([], [], {"nms": {"iou_threshold": 0.3}}, []),
    ],
    ids=[
        *("mean by score", "beyond the edge", "two of one view", "the sure ones pair"),
        *("two classes", "one label", "max_per_img", "nms", "nothing"),
    ],
)
def test_fusion_of_two_views(plain, flipped, test_cfg, expected):
    torch.testing.assert_close(
        merged(plain, flipped, **test_cfg), torch.tensor(expected).float().view(-1, 4)
    )
