import json

import numpy as np
import pytest
import torch
from mmdet.datasets import CocoDataset
from mmdet.evaluation import CocoMetric as StockCocoMetric

from mmdino.data import CocoDataset as OurDataset
from mmdino.data.metric import CocoMetric
from mmdino.errors import InputError
from tests.exports import HEIGHT, NAMES, SAME_AS_CLEAN, WIDTH
from tests.support import shared

COCO = CocoDataset.METAINFO["classes"]


@pytest.fixture
def ann_file():
    return shared("data", "coco", "annotations", "instances_val2017.json")


def predictions(ann_file, classes=COCO, copies=12, noise=0.1):
    """Each true box several times, shifted, with scores coarse enough to tie."""
    content, samples = json.loads(ann_file.read_text()), []
    labels = {c["id"]: classes.index(c["name"]) for c in content["categories"]}
    for image in content["images"]:
        truth = [box for box in content["annotations"] if box["image_id"] == image["id"]] * copies
        low, size = torch.tensor([box["bbox"] for box in truth]).float().view(-1, 4).chunk(2, 1)
        low = low + size * noise * torch.randn_like(low)
        found = {
            "bboxes": torch.cat([low, low + size], 1),
            "scores": torch.rand(len(truth)).round(decimals=2),
            "labels": torch.tensor([labels[box["category_id"]] for box in truth]).long(),
        }
        samples.append({"img_id": image["id"], "ori_shape": (1, 1), "pred_instances": found})
    return samples


def score(kind, ann_file, samples, classes=COCO, category_ids=None, **options):
    metric = kind(str(ann_file), **options)
    metric.dataset_meta = {"classes": classes, "category_ids": category_ids}
    metric.process({}, samples)
    return metric.evaluate(len(samples))


@pytest.mark.parametrize(
    "options",
    [
        {"classwise": True},
        {"proposal_nums": (1, 10, 100), "metric_items": ["mAP_50", "AR@100", "AR_s@1000"]},
        {"iou_thrs": np.array([0.3, 0.5])},
        {"metric": "proposal"},
    ],
    ids=str,
)
def test_numbers_are_pycocotools(ann_file, options):
    samples = predictions(ann_file)
    expected = score(StockCocoMetric, ann_file, samples, **options)
    assert 0 < max(expected.values()) <= 1
    assert score(CocoMetric, ann_file, samples, **options) == pytest.approx(expected, nan_ok=True)


def test_written_results_are_stocks(ann_file, tmp_path):
    samples = predictions(ann_file, copies=1)
    for kind, name in ((CocoMetric, "ours"), (StockCocoMetric, "stock")):
        assert not score(
            kind, ann_file, samples, format_only=True, outfile_prefix=f"{tmp_path}/{name}"
        )
    assert (tmp_path / "ours.bbox.json").read_text() == (tmp_path / "stock.bbox.json").read_text()


def test_a_class_that_the_file_lacks_shifts_no_other_and_annotation_0_counts():
    ann_file = shared("data", "roboflow_chess", "test", "_annotations.coco.json")
    classes = [
        "not in the file",
        *(c["name"] for c in json.loads(ann_file.read_text())["categories"]),
    ]
    samples = predictions(ann_file, classes, copies=1, noise=0)
    assert score(CocoMetric, ann_file, samples, classes)["coco/bbox_mAP"] == 1


def test_no_detections_score_zero(ann_file):
    assert score(CocoMetric, ann_file, predictions(ann_file, copies=0))["coco/bbox_mAP"] == 0


def test_mismatches_are_named(ann_file):
    samples = predictions(ann_file, copies=1)
    with pytest.raises(ValueError, match="has no class 'RBC'"):
        score(CocoMetric, ann_file, predictions(ann_file, copies=0), ["RBC"])
    with pytest.raises(ValueError, match="names only 2 classes"):
        score(CocoMetric, ann_file, samples, COCO[:2])
    with pytest.raises(ValueError, match="lacks the data set's image -5"):
        score(CocoMetric, ann_file, [samples[0] | {"img_id": -5}])


def score_truth(ann_file, classes=None, indices=None, **options):
    """The data set's own boxes as predictions."""
    metainfo = classes and {"classes": classes}
    dataset = OurDataset(ann_file=str(ann_file), metainfo=metainfo, test_mode=True, indices=indices)
    samples = []
    for info in map(dataset.get_data_info, range(len(dataset))):
        boxes = [box for box in info["instances"] if not box["ignore_flag"]]
        found = {
            "bboxes": torch.tensor([box["bbox"] for box in boxes]).view(-1, 4),
            "labels": torch.tensor([box["bbox_label"] for box in boxes]).long(),
            "scores": torch.ones(len(boxes)),
        }
        samples.append({"img_id": info["img_id"], "ori_shape": (1, 1), "pred_instances": found})
    scores = score(CocoMetric, ann_file, samples, dataset.metainfo["classes"], **options)
    assert scores["coco/bbox_mAP"] > -1
    return set(scores.values()) - {-1}


@pytest.mark.parametrize(
    "file",
    [
        "bccd/annotations/train.json",
        "bccd/annotations/val.json",
        "bccd/annotations/test.json",
        "coco/annotations/instances_val2017.json",
        "label_studio/result.json",
        "roboflow_chess/test/_annotations.coco.json",
    ],
)
def test_the_truth_scores_one_on_real_files(file):
    assert score_truth(shared("data", file)) == {1}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_the_truth_scores_one_on_untidy_files(name, export):
    export.edit(SAME_AS_CLEAN[name])
    assert score_truth(export.file, NAMES) == score_truth(export.file, NAMES[::-1]) == {1}


def test_impossible_boxes_and_untested_images_are_not_misses(export):
    export.add_boxes([700, 500, 50, 50], [20, 20, -5, -5])
    assert score_truth(export.file) == score_truth(export.file, indices=2) == {1}


@pytest.mark.parametrize("limits", [(100, 300, 1000), (300, 500, 1000), (1, 10, 100)], ids=str)
def test_300_boxes_in_an_image(export, limits):
    export.add_boxes(*([3 * x, 3 * y, 2, 2] for x in range(20) for y in range(15)))
    assert score_truth(export.file, proposal_nums=limits) == {1}


def test_limits_without_100_still_give_an_ap(export):
    assert score_truth(export.file, proposal_nums=(300, 500, 1000)) == {1}


def with_outlines(content):
    for entry in content["annotations"]:
        x, y, w, h = entry["bbox"]
        entry["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]


def with_masks(samples):
    for sample in samples:
        found, sample["ori_shape"] = sample["pred_instances"], (HEIGHT, WIDTH)
        found["masks"] = torch.zeros(len(found["bboxes"]), HEIGHT, WIDTH, dtype=torch.bool)
        for mask, (x1, y1, x2, y2) in zip(found["masks"], found["bboxes"].int(), strict=True):
            mask[y1.clamp(0) : y2, x1.clamp(0) : x2] = True
    return samples


def test_masks_score_one_beside_a_class_that_the_file_lacks(export, tmp_path):
    classes = ("dust", *NAMES)
    samples = predictions(export.edit(with_outlines).file, classes, copies=1, noise=0)
    dust = {"bboxes": [[50.0, 0, 60, 4]], "scores": [1.0], "labels": [0]}
    for found in (sample["pred_instances"] for sample in samples):
        found.update({key: torch.cat([torch.tensor(dust[key]), found[key]]) for key in dust})
    options = {"metric": ["bbox", "segm"], "classwise": True, "outfile_prefix": f"{tmp_path}/r"}
    scores = score(CocoMetric, export.file, with_masks(samples), classes, **options)
    assert scores["coco/segm_mAP"] == scores["coco/bbox_mAP"] == scores["coco/RBC_precision"] == 1
    written = json.loads((tmp_path / "r.segm.json").read_text())
    assert [entry["category_id"] for entry in written[:3]] == [4, 1, 2]


def test_each_class_has_stocks_mask_score_in_any_order_of_classes(export):
    export.edit(with_outlines)
    scores = []
    for kind, classes in ((StockCocoMetric, NAMES), (CocoMetric, NAMES[::-1])):
        torch.manual_seed(0)
        samples = with_masks(predictions(export.file, classes, copies=2))
        scores.append(score(kind, export.file, samples, classes, metric="segm", classwise=True))
    assert scores[0]["coco/RBC_precision"] != scores[0]["coco/Platelets_precision"]
    assert scores[1] == pytest.approx(scores[0])


def test_scoring_masks_that_the_file_lacks_is_refused_at_once(export):
    with pytest.raises(InputError, match="no 'segmentation' in 1"):
        CocoMetric(str(export.file), metric="segm")


@pytest.mark.parametrize(
    ("categories", "trained", "expected"),
    [
        ([], (10, 20, 30), (10, 20, 30)),
        (None, (10, None, 30), (10, 31, 30)),
        ([], None, (0, 1, 2)),
        ([{"id": 10, "name": "WBC"}], (10, 20, 30), (31, 10, 30)),
    ],
)
def test_every_detection_is_written_whatever_categories_the_file_lacks(
    export, tmp_path, logged, categories, trained, expected
):
    samples = predictions(export.file, NAMES, copies=5)
    export.edit(lambda content: content.update(categories=categories, annotations=[]))
    options = {"format_only": True, "outfile_prefix": f"{tmp_path}/r"}
    score(CocoMetric, export.file, samples, NAMES, trained, **options)
    written = [entry["category_id"] for entry in json.loads((tmp_path / "r.bbox.json").read_text())]
    labels = torch.cat([sample["pred_instances"]["labels"] for sample in samples])
    assert len(written) == 40 and written == [expected[label] for label in labels]
    assert any(f"RBC as {expected[0]}" in text for _, text in logged)


def test_cocos_classes_are_written_with_cocos_ids_if_the_file_has_none(ann_file, tmp_path):
    samples, content = predictions(ann_file, copies=1), json.loads(ann_file.read_text())
    (tmp_path / "test.json").write_text(json.dumps({"images": content["images"]}))
    for kind, file in ((CocoMetric, tmp_path / "test.json"), (StockCocoMetric, ann_file)):
        score(kind, file, samples, format_only=True, outfile_prefix=f"{tmp_path}/{file.stem}")
    ours, stock = (tmp_path / f"{stem}.bbox.json" for stem in ("test", ann_file.stem))
    assert ours.read_text() == stock.read_text()
