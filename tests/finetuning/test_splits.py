"""A split that `init` makes follows the export as that changes."""

import json
from pathlib import Path

import pytest
from mmdet.registry import DATASETS

from mmdino.data.reader import parse_annotations
from mmdino.data.splitting import HoldOut
from mmdino.errors import InputError
from tests.exports import Export
from tests.finetuning.configs import paths
from tests.support import shared


def names(config, stage):
    return {Path(path).name for path in paths(config, stage)}


def boxes(config):
    datasets = [DATASETS.build(config[f"{s}_dataloader"].dataset) for s in ("train", "val")]
    return sum(len(d.get_data_info(n)["instances"]) for d in datasets for n in range(len(d)))


def test_new_labels_and_images_are_used_without_another_init(init, tmp_path):
    config, _ = init(Export(tmp_path / "data", count=10).folder)
    train, val = names(config, "train"), names(config, "val")
    export = Export(tmp_path / "data", count=30).add_boxes([1, 1, 9, 9])
    assert boxes(config) == len(json.loads(export.file.read_bytes())["annotations"]) == 61
    assert train < names(config, "train") and val < names(config, "val")
    assert len(paths(config, "train") + paths(config, "val")) == 30


def test_a_class_that_is_new_since_init_stops_the_run_but_one_taken_out_does_not(init, export):
    config, _ = init(export.folder)
    config.train_dataloader.dataset.metainfo.classes = ("RBC", "WBC")
    assert paths(config, "train")

    def add_dust(content):
        content["categories"].append({"id": 4, "name": "dust"})
        content["annotations"] += [box | {"category_id": 4} for box in content["annotations"]]

    export.edit(add_dust)
    with pytest.raises(InputError, match="boxes of 'dust', which it lacked"):
        paths(config, "train")


def test_a_skipped_image_is_used_once_it_is_mended(init, export):
    whole = (export.images / "2.jpg").read_bytes()
    (export.images / "2.jpg").unlink()
    config, _ = init(export.folder, "--skip-bad-images")
    assert "2.jpg" not in names(config, "train") | names(config, "val")
    (export.images / "2.jpg").write_bytes(whole)
    assert "2.jpg" in names(config, "train") | names(config, "val")


def test_unlabelled_test_images_are_not_split(init, export):
    config, _ = init(export.folder)
    export.edit(lambda content: content.update(categories=[], annotations=[]))
    assert len(paths(config, "test")) == 4


def test_no_image_moves_as_a_real_export_grows():
    content = json.loads(shared("data", "bccd", "annotations", "train.json").read_bytes())
    sides = {}
    for count in range(40, 206, 15):
        annotations = parse_annotations("all.json", content | {"images": content["images"][:count]})
        hold_out = HoldOut(0.2).made_usable(annotations)
        for part in ("train", "val"):
            pictures = hold_out.part(annotations, part).images
            assert all(sides.setdefault(picture.file, part) == part for picture in pictures)
    assert len(sides) == 205 and 0.15 < list(sides.values()).count("val") / 205 < 0.25


@pytest.mark.parametrize("share", [0.001, 0.999])
def test_exceptions_give_both_parts_boxes_and_outlive_another_init(init, tmp_path, share):
    config, said = init(Export(tmp_path / "data", count=6).folder, "--val-share", share)
    train, val = names(config, "train"), names(config, "val")
    assert train and val and not train & val and "(0)" not in said
    config, _ = init(Export(tmp_path / "data", count=40).folder, "--force")
    assert train <= names(config, "train") and val <= names(config, "val")
    assert config.hold_out.val_share == share


def test_no_image_moves_when_an_export_changes_its_folder_or_format():
    content = json.loads(shared("data", "bccd", "annotations", "train.json").read_bytes())

    def held(name):
        images = [
            x | {"file_name": name.format(Path(x["file_name"]).stem)} for x in content["images"]
        ]
        annotations = parse_annotations("all.json", content | {"images": images})
        return [image.id for image in HoldOut(0.2).part(annotations, "val").images]

    assert held("{}.jpg") == held("images/{}.PNG") == held("{}_jpg.rf.0a1b.jpg") != []


def test_copies_of_an_image_stay_on_one_side(init, tmp_path):
    export = Export(tmp_path / "data", count=40)
    for n in range(1, 11):
        (export.images / f"{n + 10}.jpg").write_bytes((export.images / f"{n}.jpg").read_bytes())
    config, said = init(export.folder)
    train, val = ({Path(p).read_bytes() for p in paths(config, s)} for s in ("train", "val"))
    assert val and not train & val and "too high" not in said
