import os

import pytest
from mmdet.datasets import CocoDataset as StockCocoDataset
from mmdet.datasets import ConcatDataset
from mmengine.dataset import ConcatDataset as StrictConcatDataset

from mmdino.data import CocoDataset, reader
from mmdino.errors import InputError
from tests.exports import NAMES, SAME_AS_CLEAN, Export, each, together, with_dummy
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
    """Rows 1, 2, 11, 22 to 29, and 31."""
    expected = named_boxes(load(export, NAMES, StockCocoDataset))
    dataset = load(export.edit(change), filter_cfg={"filter_empty_gt": True})
    assert dataset.metainfo["classes"] == NAMES
    assert named_boxes(dataset) == expected


def test_classes_map_by_name(export, logged):
    """Rows 5 and 8."""
    expected = named_boxes(load(export))
    assert named_boxes(load(export, ("Platelets", "RBC", "WBC"))) == expected
    assert named_boxes(load(export, "WBC")) == [box for box in expected if box[2] == "WBC"]
    assert "Left out 5 boxes of classes that the model lacks: RBC, Platelets" in logged[-1][1]


@pytest.mark.parametrize("test_mode", [False, True])
def test_a_misspelt_class_is_refused_with_the_right_name(export, test_mode):
    """Row 6."""
    with pytest.raises(InputError, match="Did you mean 'RBC' by 'rbc'"):
        load(export, ("rbc", "WBC", "Platelets"), test_mode=test_mode)


def test_roboflows_dummy_goes(logged):
    """Row 9."""
    file = shared("data", "roboflow_chess", "test", "_annotations.coco.json")
    classes = CocoDataset(ann_file=str(file)).metainfo["classes"]
    assert len(classes) == 13 and classes[0] == "bishop"
    assert "empty parent category pieces" in logged[-1][1]


def test_an_unused_first_class_that_is_its_own_parent_stays(export):
    export.edit(together(with_dummy("person"), each("categories", supercategory=lambda _: "x")))
    export.edit(lambda content: content["categories"][0].update(supercategory="person"))
    assert load(export).metainfo["classes"] == ("person", *NAMES)


def test_boxes_that_are_left_out_or_overhang_are_counted_by_image(export, logged):
    """Rows 32, 33 and 36."""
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
        "2 boxes with no width or height, in 1.jpg",
        "1 box under a pixel across",
    ):
        assert note in text


def as_corners(box):
    return [box[0] + 8, box[1] + 10, box[0] + 22, box[1] + 22]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (each("annotations", bbox=lambda box: [x / 64 for x in box]), "look normalised"),
        (each("annotations", bbox=as_corners), "look like corners"),
        (each("annotations", bbox=None), r"No 'bbox': annotations\[0\]"),
        (each("annotations", bbox=lambda _: [1, 2, 3]), r"not \[x, y, width, height\]"),
        (each("annotations", bbox=lambda _: [1, 2, 3, float("nan")]), "not finite"),
        (each("annotations", category_id=lambda key: key - 1), "category_id 0 is none of 1, 2, 3"),
        (each("annotations", image_id=lambda key: key + 50), "No image has the id"),
        (each("annotations", iscrowd=lambda _: "maybe"), "neither 0 nor 1"),
        (each("images", id=lambda _: 1), "Two images share an id: 2.jpg"),
        (each("categories", id=lambda _: 1), "Two categories share an id"),
        (lambda content: content.pop("categories"), "not in COCO's format"),
        (lambda content: content["images"].clear(), "lists no images"),
        (lambda content: content["images"].append(7), r"images\[4\]"),
        (lambda _: b'{"images": [', "as JSON"),
        (lambda _: b"[" * 100_000, "as JSON"),
        (lambda _: '{"name": "é"}'.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_file_that_cannot_be_right_is_refused_with_the_cause(export, change, message):
    """Row 30 among them."""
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
