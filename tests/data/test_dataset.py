import json
import os

import cv2
import numpy as np
import pytest
from mmdet.datasets import CocoDataset as StockCocoDataset
from mmdet.datasets import ConcatDataset
from mmengine.dataset import ConcatDataset as StrictConcatDataset

from mmdino.data import CocoDataset, reader
from mmdino.errors import InputError
from tests.exports import (
    NAMES,
    SAME_AS_CLEAN,
    Export,
    an_entry_for_each_box,
    each,
    together,
    with_dummy,
)
from tests.support import shared


def load(export, classes=None, kind=CocoDataset, **options):
    metainfo = classes and {"classes": classes}
    prefix = {"img": str(export.images)}
    return kind(ann_file=str(export.file), data_prefix=prefix, metainfo=metainfo, **options)


def named_boxes(dataset):
    names = dataset.metainfo["classes"]
    return [
        (os.path.normpath(info["img_path"]), info["width"], names[box["bbox_label"]], box["bbox"])
        for info in map(dataset.get_data_info, range(len(dataset)))
        for box in info["instances"]
        if not box["ignore_flag"]
    ]


def test_cocos_own_file_reads_as_in_stock():
    file = str(shared("data", "coco", "annotations", "instances_val2017.json"))
    options = {
        "data_prefix": {"img": "x/"},
        "filter_cfg": {"filter_empty_gt": True, "min_size": 400},
    }
    ours, stock = (kind(ann_file=file, **options) for kind in (CocoDataset, StockCocoDataset))
    assert ours.metainfo == stock.metainfo and 0 < len(ours) == len(stock) < 91
    assert all(ours.get_data_info(n) == stock.get_data_info(n) for n in range(len(ours)))


@pytest.mark.parametrize(
    "change", [*SAME_AS_CLEAN.values(), each("images", width=lambda _: None, height=None)]
)
def test_an_untidy_file_reads_as_the_clean_one(export, change):
    expected = named_boxes(load(export, NAMES, StockCocoDataset))
    dataset = load(export.edit(change), filter_cfg={"filter_empty_gt": True})
    assert dataset.metainfo["classes"] == NAMES
    assert named_boxes(dataset) == expected


def test_classes_map_by_name(export, logged):
    expected = named_boxes(load(export))
    assert named_boxes(load(export, ("Platelets", "RBC", "WBC"))) == expected
    assert named_boxes(load(export, "WBC")) == [box for box in expected if box[2] == "WBC"]
    assert "Left out 5 boxes of classes that the model lacks: RBC, Platelets" in logged[-1][1]


@pytest.mark.parametrize("test_mode", [False, True])
def test_a_misspelt_class_is_refused_with_the_right_name(export, test_mode):
    with pytest.raises(InputError, match="Did you mean 'RBC' by 'rbc'"):
        load(export, ("rbc", "WBC", "Platelets"), test_mode=test_mode)


def test_roboflows_dummy_goes(logged):
    file = shared("data", "roboflow_chess", "test", "_annotations.coco.json")
    classes = CocoDataset(ann_file=str(file)).metainfo["classes"]
    assert len(classes) == 13 and classes[0] == "bishop"
    assert "empty parent category pieces" in logged[-1][1]


def test_an_unused_first_class_that_is_its_own_parent_stays(export):
    export.edit(together(with_dummy("person"), each("categories", supercategory=lambda _: "x")))
    export.edit(lambda content: content["categories"][0].update(supercategory="person"))
    assert load(export).metainfo["classes"] == ("person", *NAMES)


def test_boxes_that_are_left_out_or_overhang_are_counted_by_image(export, logged):
    before = len(named_boxes(load(export)))
    assert logged[-1][0] == "INFO"
    export.add_boxes(
        [60, 40, 30, 30], [70, 50, 5, 5], [20, 20, -5, -5], [0, 0, 0, 0], [9, 9, 0.5, 4]
    )
    assert len(named_boxes(load(export))) == before + 1
    level, text = logged[-1]
    assert level == "WARNING"
    for note in (
        "1 box reaching past the image's edge, in 1.jpg",
        "1 box wholly outside the image, in 1.jpg",
        "1 box with no width or height, in 1.jpg",
        "1 box of a negative size, in 1.jpg",
        "1 box under a pixel across",
    ):
        assert note in text


def as_corners(box):
    return [box[0] / 2 + 28, box[1] / 2 + 20, box[0] / 2 + 42, box[1] / 2 + 32]


def first(part, **fields):
    return lambda content: content[part][0].update(fields)


CORNERS = each("annotations", bbox=as_corners, area=None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (each("annotations", bbox=lambda box: [x / 64 for x in box]), "look normalised"),
        (each("annotations", bbox=as_corners), "look like corners"),
        (together(CORNERS, first("annotations", bbox=[9, 9, 67, 20])), "look like corners"),
        (together(CORNERS, first("annotations", bbox=[30, 9, 20, 20])), "look like corners"),
        (together(CORNERS, each("images", width=None, height=None)), "look like corners"),
        (each("annotations", bbox=lambda _: [5, 6, 19, 18]), "corners .* the 'area' of 8 of 8"),
        (each("annotations", bbox=None), r"No 'bbox': annotations\[0\]"),
        (each("annotations", bbox=lambda _: [1, 2, 3]), r"not \[x, y, width, height\]"),
        (each("annotations", bbox=lambda _: [1, 2, 3, float("nan")]), "not finite"),
        (each("annotations", category_id=lambda key: key - 1), "category_id 0 is none of 1, 2, 3"),
        (each("annotations", image_id=lambda key: key + 50), "No image has the id"),
        (each("annotations", iscrowd=lambda _: "maybe"), "neither 0 nor 1"),
        (each("images", id=lambda _: 1), "Two images share an id: 2.jpg"),
        (each("categories", id=lambda _: 1), "Two categories share an id"),
        (lambda content: content.pop("categories"), "no list of 'categories'"),
        (lambda content: content.update(annotations={"a": 1}), "no list of 'annotations'"),
        (each("images", width=lambda _: "64px"), "'width': '64px' is not a number"),
        (each("images", height=lambda _: [48]), r"'height': \[48\] is not a number"),
        (each("images", file_name=lambda _: 7), "'file_name': 7 is not text"),
        (each("categories", name=lambda _: " "), "'name': it is blank"),
        (each("annotations", area=lambda _: "big"), "'area': 'big' is not a number"),
        (each("annotations", bbox=lambda _: [1, 2, None, 4]), "'bbox': None is not a number"),
        (each("annotations", image_id=lambda _: None), "'image_id': None is neither"),
        (each("annotations", category_id=lambda _: [1]), r"'category_id': \[1\] is neither"),
        (each("annotations", ignore=lambda _: "maybe"), "'ignore': 'maybe' is neither"),
        (together(an_entry_for_each_box, first("images", width=65)), "several sizes"),
        (lambda content: content["images"].clear(), "lists no images"),
        (lambda content: content["images"].append(7), r"images\[4\]"),
        (lambda _: b'{"images": [', "as JSON"),
        (lambda _: b"[" * 100_000, "as JSON"),
        (lambda _: '{"name": "é"}'.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_file_that_cannot_be_right_is_refused_with_the_cause(export, change, message):
    with pytest.raises(InputError, match=message) as refused:
        load(export.edit(change))
    assert str(export.file) in str(refused.value)


def test_the_size_limit(export, monkeypatch):
    monkeypatch.setattr(reader, "MOST_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        load(export)


def renumbered(step):
    return together(
        each("categories", id=lambda key: key * step),
        each("annotations", category_id=lambda key: key * step),
    )


def test_category_ids_follow_the_classes(export):
    dataset = load(export.edit(renumbered(10)), test_mode=True)
    dataset.use_classes(NAMES)
    assert dataset.metainfo["category_ids"] == (10, 20, 30)
    dataset.use_classes(("WBC", "dust", "RBC"), stored_ids=(1, 2, 3))
    assert dataset.metainfo["category_ids"] == (20, None, 10)


def test_a_checkpoint_stores_the_training_files_category_ids(run):
    run.export.edit(renumbered(10))
    run.train()
    assert run.checkpoint()["meta"]["dataset_meta"]["category_ids"] == (10, 20, 30)


def test_parts_with_other_category_ids_or_none_concatenate(export, tmp_path):
    other = Export(tmp_path / "other").edit(renumbered(10))
    assert len(StrictConcatDataset([load(export), load(other)])) == 8
    assert len(ConcatDataset([load(export, NAMES, StockCocoDataset), load(other)])) == 8


@pytest.mark.parametrize(
    ("look", "rewrite"),
    [
        ("corners", lambda x, y, w, h: [x, y, x + w + 3 * (x + w == 640), y + h]),
        ("centres", lambda x, y, w, h: [x + w / 2, y + h / 2, w, h]),
    ],
)
def test_real_boxes_in_another_format_are_refused(tmp_path, look, rewrite):
    content = json.loads(shared("data", "bccd", "annotations", "val.json").read_bytes())
    each("annotations", bbox=lambda box: rewrite(*box), area=None)(content)
    with pytest.raises(InputError, match=f"look like {look}"):
        reader.parse_annotations("val.json", content)


def test_sizes_that_overhang_on_every_side_are_not_taken_for_another_format():
    content = json.loads(shared("data", "bccd", "annotations", "val.json").read_bytes())
    each("annotations", bbox=lambda b: [b[0] - 70, b[1] - 70, b[2] + 140, b[3] + 140])(content)
    assert reader.parse_annotations("val.json", content).counts().total() == 1138


@pytest.mark.parametrize("degrees", [90, 30, 135, 180, 300, "270.0"])
def test_a_rotated_box_becomes_the_one_around_it(export, logged, degrees):
    attributes = {"occluded": False, "rotation": degrees}
    export.edit(first("annotations", bbox=[12, 22, 40, 4], attributes=attributes))
    corners = cv2.boxPoints(((32, 24), (40, 4), float(degrees)))
    expected = np.concatenate([corners.min(0), corners.max(0)])
    assert named_boxes(load(export))[0][3] == pytest.approx(expected, abs=1e-4)
    assert ("1 rotated box" in logged[-1][1]) == (degrees != 180)


def test_crowds_and_what_cvat_calls_crowds_are_counted(export, logged):
    assert len(named_boxes(load(export.edit(first("annotations", iscrowd=1))))) == 7
    assert logged[-1][0] == "WARNING" and "training and scoring 1 crowd" in logged[-1][1]
    export.edit(SAME_AS_CLEAN["CVAT's masks"]).edit(first("annotations", ignore=1))
    assert len(named_boxes(load(export))) == 7
    assert "1 crowd" in logged[-1][1] and "with 'iscrowd' for objects" in logged[-1][1]
    export.edit(first("annotations", ignore=0, attributes={"occluded": False, "is_crowd": True}))
    assert len(named_boxes(load(export))) == 7


def test_entries_of_one_file_are_one_image(export, logged):
    assert len(load(export.edit(an_entry_for_each_box))) == 4
    assert "8 image entries name 4 files" in logged[-1][1]


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"part": "valid", "val_share": 0.2}, "not 'valid'"),
        ({"part": "val", "share": 0.2}, "It has part, share"),
        ({"part": "val", "val_share": 20}, "between 0 and 1"),
        ({"part": "val", "val_share": 1e-9}, "No image of .* is left"),
    ],
)
def test_a_split_that_cannot_work_is_refused(export, split, message):
    with pytest.raises(InputError, match=message):
        load(export, split=split)
