"""`init` finds the right images and labels among the other things that a folder holds."""

import json
import shutil
import unicodedata
from pathlib import Path

import pytest

from mmdino.cli.main import main
from mmdino.data.reader import parse_annotations
from mmdino.errors import InputError
from tests.exports import Export, each
from tests.finetuning.configs import paths, write_tiny_model
from tests.support import shared


def used(config):
    return [Path(path) for stage in ("train", "val") for path in paths(config, stage)]


def rename(export, on_disk, in_file):
    for image in sorted(export.images.glob("*.jpg")):
        (target := export.images / on_disk(image.name)).parent.mkdir(exist_ok=True)
        image.rename(target)
    export.edit(each("images", file_name=in_file))


@pytest.mark.parametrize("other", ["annotations/masks", "annotations", "masks/train", "overlays"])
def test_a_folder_of_the_same_names_is_not_taken_for_the_images(init, tmp_path, other):
    export = Export(tmp_path / "data", file="annotations/train.json")
    shutil.copytree(export.images, export.folder / other, dirs_exist_ok=True)
    assert {path.parent for path in used(init(export.folder)[0])} == {export.images}


def test_masks_do_not_stand_in_for_a_missing_image(refusal, export):
    shutil.copytree(export.images, export.folder / "masks")
    (export.images / "2.jpg").unlink()
    assert "2.jpg" in refusal(export.folder)


def test_two_folders_that_nothing_tells_apart_are_refused(refusal, tmp_path):
    export = Export(tmp_path / "data", file="a/all.json", images="frames")
    shutil.copytree(export.images, export.folder / "a" / "overlays")
    assert "could be those in" in refusal(export.folder)


@pytest.mark.parametrize(
    ("on_disk", "in_file"),
    [
        ("a b{}".format, "a%20b{}".format),
        (unicodedata.normalize("NFD", "café{}").format, "café{}".format),
        (lambda n: f"cam{n[0]}/rgb.jpg", lambda n: f"/srv/cam{n[0]}/rgb.jpg"),
    ],
    ids=["escapes", "accents", "another machine's paths"],
)
def test_names_that_another_tool_wrote_find_their_files(init, export, on_disk, in_file):
    rename(export, on_disk, in_file)
    assert sorted(used(init(export.folder)[0])) == sorted(export.images.rglob("*.jpg"))


def test_a_second_training_file_is_not_dropped(refusal, export):
    assert "takes one path" in refusal(export.folder, "--train", "a.json", "--train", "all.json")


def test_detections_are_not_taken_for_the_truth(init, tmp_path):
    export = Export(tmp_path / "data", file="train.json")
    Export(export.folder, file="val_results.json").edit(each("annotations", score=lambda _: 0.7))
    config, said = init(export.folder)
    assert "as detections do" in said and config.val_evaluator.ann_file.endswith("train.json")


def test_unlabelled_images_and_classes_alike_are_pointed_out(init, export):
    def change(content):
        content["categories"][1]["name"] = "rbc"
        content["annotations"] = [box for box in content["annotations"] if box["image_id"] != 3]

    _, said = init(export.edit(change).folder)
    assert "1 image with no boxes" in said and "stay apart: 'RBC'" in said


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x, y, w, h: [x / 6.4, y / 4.8, w / 6.4, h / 4.8], "look like percentages"),
        (lambda x, y, w, h: [y, x, h, w], r"look like \(y, x, height, width\)"),
    ],
)
def test_real_boxes_in_another_convention_are_refused(wrong, message):
    content = json.loads(shared("data", "bccd", "annotations", "train.json").read_bytes())
    each("annotations", bbox=lambda box: wrong(*box), area=None)(content)
    with pytest.raises(InputError, match=message):
        parse_annotations("all.json", content)


def test_a_git_lfs_pointer_is_named(refusal, export, tmp_path):
    (tmp_path / "w.pth").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    assert "git lfs pull" in refusal(export.folder, "--weights", tmp_path / "w.pth")


def test_a_heic_photo_is_named(refusal, export):
    (export.images / "2.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(100))
    assert "in HEIC format" in refusal(export.folder)


def test_a_runs_preset_goes_with_its_weights(init, export, tmp_path):
    first, _ = init(
        export.folder, "--preset", "small", "--weights", write_tiny_model(tmp_path / "m")
    )
    again, _ = init(export.folder, "--force", "--weights", tmp_path / "my_mmdino")
    assert again.train_dataloader.dataset.pipeline == first.train_dataloader.dataset.pipeline


def test_a_models_custom_imports_go_with_its_weights(init, export, tmp_path):
    model = write_tiny_model(tmp_path / "model")
    with (model / "config.py").open("a") as config:
        config.write("\ncustom_imports = dict(imports=['mmdino', 'colorsys'])\n")
    assert init(export.folder, "--weights", model)[0].custom_imports.imports[1:] == ["colorsys"]
    given = ["--config", str(model / "config.py")]
    main(["convert", str(model / "model.pth"), str(tmp_path / "copy"), *given])
    assert "colorsys" in (tmp_path / "copy" / "config.py").read_text()
