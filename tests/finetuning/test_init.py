import json
import re
import shutil

import pytest
import torch
from mmdet.registry import DATASETS
from mmengine.config import Config

from mmdino import Detector, zoo
from mmdino.apis.init.mirroring import mirrored_classes
from mmdino.apis.init.presets import PRESETS, for_trained
from mmdino.cli import train as train_tool
from mmdino.cli.main import main
from tests.exports import NAMES, Export, each, with_dummy
from tests.finetuning.configs import BRIEFLY, paths, write_tiny_model
from tests.support import shared

LAYOUTS = {
    "Roboflow": [(f"{s}/_annotations.coco.json", s) for s in ("train", "valid", "test")],
    "COCO": [(f"annotations/instances_{s}2017.json", f"{s}2017") for s in ("train", "val")],
    "CVAT": [(f"annotations/instances_{s}.json", f"images/{s}") for s in ("Train", "Validation")],
    "FiftyOne": [(f"{s}/labels.json", f"{s}/data") for s in ("train", "validation")],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_gets_its_own_images_though_their_names_are_the_same(init, tmp_path, layout):
    exports = [Export(tmp_path / "data", *place) for place in LAYOUTS[layout]]
    exports[0].file.with_name("captions_train2017.json").write_text(
        '{"images": [], "annotations": []}'
    )
    (tmp_path / "data" / "notes.json").write_text('{"categories": []}')
    config, _ = init(tmp_path / "data")
    for stage, export in zip(("train", "val", "test"), [*exports, exports[1]], strict=False):
        assert paths(config, stage) == [str(export.images / f"{n}.jpg") for n in range(1, 5)]
        assert config[f"{stage}_dataloader"].dataset.ann_file == str(export.file)
    assert config.metainfo.classes == NAMES and config.model.bbox_head.num_classes == 3
    assert config.load_from == zoo.published()["dino-r50-improved"][1]


@pytest.mark.parametrize("prefix", ["images/", "images\\", "/data/upload/1/"])
def test_a_lone_file_is_split_the_same_whatever_its_order(init, tmp_path, prefix):
    export = Export(tmp_path / "data", "result.json", count=20).edit(with_dummy("cells"))
    export.edit(each("images", file_name=(prefix + "{}").format))
    config, said = init(export.folder)
    train, val = paths(config, "train"), paths(config, "val")
    assert 2 <= len(val) <= 6 and sorted(train + val) == sorted(map(str, export.images.iterdir()))
    assert f"val: {len(val)} images" in said and "empty parent category cells" in said
    export.edit(lambda content: content["images"].reverse())
    assert set(paths(init(export.folder, "--force")[0], "val")) == set(val)


def test_augmented_copies_of_a_photo_stay_on_one_side(init, tmp_path):
    export = Export(tmp_path / "data", count=20)

    def renamed(name):
        return (export.images / name).rename(export.images / f"{int(name[:-4]) % 5}.rf.{name}").name

    config, _ = init(export.edit(each("images", file_name=renamed)).folder)
    train, val = ({path.split(".rf.")[0] for path in paths(config, s)} for s in ("train", "val"))
    assert len(train) == 4 and len(val) == 1 and not train & val


def test_nothing_is_overwritten_or_guessed(init, refusal, export, tmp_path):
    (tmp_path / "my.py").write_text("mine")
    assert "exists" in refusal(export.folder) and (tmp_path / "my.py").read_text() == "mine"
    shutil.copy(export.file, export.folder / "second.json")
    assert "Cannot tell which split" in refusal(export.folder, "--force")
    shutil.copytree(export.images, export.folder / "photos")
    flags = "--force", "--train", "all.json", "--val", "second.json"
    assert "could be those in" in refusal(export.folder, *flags)
    assert "Its scores will be too high" in init(export.folder, *flags, "--images", "images")[1]


def test_bad_images_stop_it_unless_they_are_to_be_skipped(init, refusal, export, tmp_path):
    (export.images / "2.jpg").write_bytes(b"")
    assert "images/2.jpg" in refusal(export.folder) and not list(tmp_path.glob("my*"))
    config, said = init(export.folder, "--skip-bad-images")
    assert len(paths(config, "train") + paths(config, "val")) == 3 and "Left out 1 image" in said


def test_sizes_follow_the_data(init, export):
    export.add_boxes(*([n % 50, n // 50, 5, 5] for n in range(400)))
    config, _ = init(export.folder, "--preset", "dino-r18")
    assert config.model.num_queries == config.model.test_cfg.max_per_img == 900
    assert config.train_cfg.max_epochs == 300 and config.load_from is None


@pytest.mark.parametrize(
    ("name", "classes", "images"),
    [
        ("bccd", 3, (205, 87, 72)),
        ("roboflow_chess", 13, (22, 7, 7)),
        ("label_studio", 8, (9, 2, 2)),
    ],
)
def test_real_exports(init, name, classes, images):
    config, _ = init(shared("data", name))
    assert config.model.bbox_head.num_classes == classes
    assert tuple(len(paths(config, stage)) for stage in ("train", "val", "test")) == images


def test_from_odd_names_and_given_weights_to_pictures(init, tmp_path, monkeypatch, capsys):
    names = ("{{$HOME:x}} {{_base_.model}}", "a'\"\\\n)+exit()#", "红细胞 {{fileDirname}}")
    export = Export(tmp_path / "it's {{ odd }} $x", count=5)
    export.edit(each("categories", name=dict(zip(NAMES, names, strict=True)).get))
    start = write_tiny_model(tmp_path / "start")
    monkeypatch.chdir(tmp_path)
    config, _ = init(export.folder.name, "--preset", "dino-r18", "--weights", "start")
    assert config.metainfo.classes == names

    monkeypatch.chdir(start)
    train_tool.main([str(tmp_path / "my.py"), *BRIEFLY])
    assert "Rows kept by name for 0 of 3 classes" in capsys.readouterr().out
    assert Config.fromfile(start / "work_dirs/my/my.py").metainfo.classes == names
    assert Detector("work_dirs/my").classes == names
    main(["detect", "work_dirs/my", str(export.images), "--score-thr", "0", "--out", "seen"])
    results = json.loads((start / "seen" / "results.json").read_text())
    assert len(list(start.glob("seen/*.jpg"))) == 5
    assert tuple(category["name"] for category in results["categories"]) == names


def has_recipe(config):
    return (
        config.model.bbox_head.loss_cls.type == "mmdino.AlignLoss"
        and config.model.train_cfg.assigner.get("early_matches") == 2
    )


@pytest.mark.parametrize("preset", ["r50", "dino-r18"])
def test_both_presets_train_by_the_fast_recipe(init, export, preset):
    config, _ = init(export.folder, "--preset", preset)
    assert has_recipe(config) and config.custom_hooks[0].type == "EMAHook"


def test_the_default_network_is_the_one_that_its_weights_are_of(init, export):
    config, _ = init(export.folder)
    published = Config.fromfile(zoo.published()["dino-r50-improved"][0])
    for part in ("positional_encoding", "neck", "encoder", "decoder"):
        assert config.model[part] == published.model[part]


@pytest.mark.parametrize(("name", "is_dino"), [(zoo.DINO.config, True), (zoo.DETR.config, False)])
def test_a_trained_model_keeps_its_network_and_gets_a_gentle_rate(name, is_dino):
    model = zoo.load(name).model
    config = for_trained(PRESETS["dino-r18"], zoo.load(name))
    assert has_recipe(config) == is_dino and config.optim_wrapper.optimizer.lr == 1e-4
    assert config.model.positional_encoding == model.positional_encoding
    assert (config.model.bbox_head == model.bbox_head) != is_dino


def test_a_file_that_is_no_set_of_boxes_is_named_and_passed_over(init, export):
    content = json.loads(export.file.read_bytes())
    others = {
        "settings.json": b"// a comment\n{}",
        "empty.json": b"",
        "train_log.json": b'{"loss": 1}\n{"loss": 2}',
        "latin.json": '{"name": "\u00e9"}'.encode("cp1252"),
        "results.json": content["annotations"],
        "unlabelled.json": content | {"annotations": []},
        "texts.json": {"images": content["images"], "annotations": [{"caption": "cells"}]},
        "gallery.json": {"images": 4, "annotations": 8},
    }
    others |= {f"images/{n}.json": {"camera": n} for n in range(250)}
    for name, other in others.items():
        (export.folder / name).write_bytes(
            other if type(other) is bytes else json.dumps(other).encode()
        )
    config, said = init(export.folder)
    assert config.train_dataloader.dataset.ann_file == str(export.file)
    assert all(name in said for name in others if "/" not in name) and "251 files" in said


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("val.json", lambda content: json.dumps(content)[:-20].encode(), "val.json as JSON"),
        ("val.json", each("annotations", area=lambda _: "x"), "'area': 'x' is not a number"),
        (
            "val.json",
            each("annotations", iscrowd=lambda _: 1),
            "no usable boxes. Left out.* 8 crowds",
        ),
        (
            "train.json",
            each("annotations", bbox=None),
            "no training file(?s:.*)no 'bbox': train.json",
        ),
    ],
)
def test_a_damaged_split_is_never_passed_over(refusal, tmp_path, name, change, message):
    exports = {file: Export(tmp_path / "data", file) for file in ("train.json", "val.json")}
    assert re.search(message, refusal(exports[name].edit(change).folder))


def test_copies_of_training_images_are_counted(init, tmp_path):
    train = Export(tmp_path / "data", "train/all.json", "train", count=6)
    val = Export(tmp_path / "data", "val/all.json", "val", count=6, seed=1)
    assert "too high" not in init(train.folder)[1]
    for source, copy in (("1.jpg", "5.jpg"), ("2.jpg", "6.jpg"), ("3.jpg", "1.jpg")):
        shutil.copy(train.images / source, val.images / copy)
    nearly = bytearray((val.images / "1.jpg").read_bytes())
    nearly[15] += 1  # in the JFIF header's density
    (val.images / "1.jpg").write_bytes(nearly)
    assert (
        "train also has 2 of its 6 images, byte for byte: 5.jpg, 6.jpg"
        in init(train.folder, "--force")[1]
    )


def flips(config):
    pipelines = config.train_dataloader.dataset.pipeline, config.train_pipeline
    (has_flip,) = {any(step["type"] == "RandomFlip" for step in steps) for steps in pipelines}
    return has_flip


def test_classes_that_a_mirror_swaps_are_not_flipped_unless_asked(init, export):
    assert flips(init(export.folder)[0]) and not flips(
        init(export.folder, "--force", "--no-flip")[0]
    )
    export.edit(
        each("categories", name={"RBC": "turn left", "WBC": "turn right", "Platelets": "stop"}.get)
    )
    config, said = init(export.folder, "--force", "--preset", "dino-r18")
    assert not flips(config) and "'turn left', 'turn right'. --flip puts it back" in said
    assert flips(init(export.folder, "--force", "--flip")[0])


@pytest.mark.parametrize(
    "names",
    [
        "keep_left",
        "LeftHand",
        "turnleft turnright",
        "L_eye R_eye",
        "b d",
        "左转 右转",
        "links rechts",
    ],
)
def test_names_of_sides_are_recognised(names):
    others = ["copyright", "cleft", "upright piano", "beast", "r", "q", "2"]
    assert mirrored_classes([*others, *names.split()]) == names.split()


@pytest.mark.parametrize("preset", ["r50", "dino-r18"])
def test_the_papers_losses_change_nothing_else(init, export, preset):
    expected, paper = init(export.folder, "--preset", preset)[0], zoo.load(zoo.DINO.config).model
    expected.model.bbox_head.loss_cls = paper.bbox_head.loss_cls
    expected.model.train_cfg = paper.train_cfg
    config, said = init(export.folder, "--preset", preset, "--paper-losses", "--force")
    assert config.to_dict() == expected.to_dict() and "the paper's losses" in said


def test_a_crowded_image_is_large_enough_for_every_query(init, export):
    export.add_boxes(*([n % 60, n // 60, 3, 3] for n in range(2398)))
    config, said = init(export.folder, "--preset", "dino-r18")
    assert config.model.num_queries == 4800 and "room for the queries" in said
    config.model.backbone.base_channels = 4
    model = zoo.build(config.model).eval()
    smallest = config.train_dataloader.dataset.pipeline[-2]
    smallest["scales"] = [min(smallest["scales"])]
    for stage in ("train", "val"):
        dataset = config[f"{stage}_dataloader"].dataset
        image = DATASETS.build(dataset)[0]["inputs"][None].float()
        with torch.no_grad():
            cells = sum(level[0, 0].numel() for level in model.extract_feat(image))
        assert 4800 <= cells < 2 * 4800


def test_the_narrow_dino_on_bccd_is_the_shipped_one(init):
    config, _ = init(shared("data", "bccd"), "--preset", "dino-r18")
    preset = zoo.load(PRESETS["dino-r18"].config)
    preset.model.bbox_head.num_classes, preset.model.test_cfg.max_per_img = 3, 100
    data = {"data_root", "metainfo", "ann_file", "data_prefix", "known_classes", "init_preset"}
    preset.train_cfg.val_interval = preset.default_hooks.checkpoint.interval = 2
    assert config.pop("image_size") == (640, 480)

    def without_data(value):
        if isinstance(value, dict):
            return {key: without_data(inner) for key, inner in value.items() if key not in data}
        return value

    assert without_data(config.to_dict()) == without_data(preset.to_dict())
    assert list(config.default_hooks) == list(preset.default_hooks)
