import json

import numpy as np
import pytest
from mmengine.config import Config
from PIL import Image

from mmdino import Detector
from mmdino.apis.predictions import Predictor, find_model, read_split
from mmdino.cli.main import main
from mmdino.data import RandomTile, TileSampler

SIZE = 1100, 500


def write_scenes(folder, side, size=SIZE):
    """White squares on black, in rows."""
    folder.mkdir()
    content = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "dot"}]}
    for image in range(4):
        pixels = np.zeros((size[1], size[0], 3), np.uint8)
        for x in range(10 + 7 * image, size[0] - side, 130):
            for y in range(20, size[1] - side, 160):
                pixels[y : y + side, x : x + side] = 255
                ids = {"id": len(content["annotations"]), "image_id": image, "category_id": 1}
                content["annotations"].append(ids | {"bbox": [x, y, side, side]})
        Image.fromarray(pixels).save(folder / f"{image}.png")
        content["images"].append({"id": image, "file_name": f"{image}.png"})
    (folder / "all.json").write_text(json.dumps(content))
    return folder


@pytest.fixture
def init(tmp_path, capsys):
    def call(side, *flags, size=SIZE):
        data, out = write_scenes(tmp_path / "data", side, size), tmp_path / "my.py"
        main(["init", str(data), "--out", str(out), "--preset", "small", "--no-estimate", *flags])
        return Config.fromfile(out), capsys.readouterr().out

    return call


@pytest.mark.parametrize(
    ("side", "size", "flags", "tile"),
    [
        (12, SIZE, [], (320, 320)),
        (12, SIZE, ["--no-tile"], None),
        (12, (640, 480), [], None),
        (60, SIZE, [], None),
        (60, SIZE, ["--tile", "500x400"], (500, 400)),
        (40, (2600, 700), [], (640, 640)),
    ],
)
def test_init_tiles_where_boxes_would_be_a_few_pixels(init, side, size, flags, tile):
    config, said = init(side, *flags, size=size)
    assert config.val_dataloader.dataset.pipeline[-1].get("size") == tile
    assert config.image_size == (tile or size)
    assert ("cut into tiles of {}x{}".format(*tile) in said) if tile else "cut into" not in said


def test_a_run_on_tiles_detects_and_scores_by_tiles_unasked(init, tmp_path, capsys):
    config, work = init(12)[0], tmp_path / "work"
    edits = "train_cfg.max_epochs=1 train_dataloader.sampler.size=1100 model.backbone.init_cfg=None"
    edits += " model.backbone.base_channels=4 model.decoder.num_layers=1"
    main(["train", config.filename, "--work-dir", str(work), "--cfg-options", *edits.split()])
    assert "bbox_mAP" in capsys.readouterr().out
    photo = tmp_path / "data" / "0.png"
    by_tiles, whole = (Detector(work, score_thr=0, tile=tile) for tile in (None, False))
    assert by_tiles.tile == (320, 320) and len(whole(photo)) == 100 < len(by_tiles(photo))
    trained = find_model(work)
    split = read_split(trained.config, trained.classes, "val")
    scores = Predictor(trained).predict(split).scores
    expected = np.concatenate([by_tiles(path).scores for path in split.paths])
    np.testing.assert_allclose(np.sort(scores), np.sort(expected), atol=1e-5)
    again = tmp_path / "again.py"
    main(
        [
            "init",
            str(write_scenes(tmp_path / "more", 60)),
            "--out",
            str(again),
            "--weights",
            str(work),
            "--no-estimate",
        ]
    )
    assert Config.fromfile(again).image_size == (320, 320)
    with pytest.raises(SystemExit):
        main(["test", str(work / "my.py"), "--tta"])
    assert "--no-tile" in capsys.readouterr().err


def test_a_random_tiles_boxes_lie_on_its_objects():
    np.random.seed(0)
    image, boxes = np.zeros((500, 1100), np.uint8), [[0, 0, 30, 20], [1000, 450, 1100, 500]]
    for label, (x1, y1, x2, y2) in enumerate(boxes, 1):
        image[y1:y2, x1:x2] = label
    facts = {"img": image, "gt_bboxes_labels": np.array([1, 2]), "gt_ignore_flags": np.zeros(2)}
    with_boxes = 0
    for _ in range(200):
        tile = RandomTile((200, 100))(facts | {"gt_bboxes": np.array(boxes, np.float32)})
        assert tile["img"].shape == tile["img_shape"] == (100, 200)
        for box, label in zip(tile["gt_bboxes"], tile["gt_bboxes_labels"], strict=True):
            ys, xs = np.nonzero(tile["img"] == label)
            assert box.tolist() == [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
        with_boxes += len(tile["gt_bboxes"])
    assert 90 < with_boxes < 140
    whole = RandomTile((200, 100), whole=1)(facts | {"gt_bboxes": np.array(boxes, np.float32)})
    assert whole["img"].shape == image.shape and whole["gt_bboxes_labels"].tolist() == [2]


def test_an_epoch_draws_from_each_image_by_its_size_and_its_boxes():
    class Images(list):
        get_data_info = list.__getitem__

    shapes = (50, 50, 3), (400, 300, 50), (400, 300, 2), (400, 300, 0)
    images = Images({"width": w, "height": h, "instances": [{}] * n} for w, h, n in shapes)
    sampler = TileSampler(images, 100, seed=0)
    first = list(sampler)
    assert len(sampler) == 18 and np.bincount(first).tolist() == [1, 12, 4, 1]
    sampler.set_epoch(1)
    assert list(sampler) != first


def test_a_rare_class_of_large_objects_is_also_seen_whole(tmp_path):
    file = write_scenes(tmp_path / "data", 12) / "all.json"
    content = json.loads(file.read_text())
    content["categories"].append({"id": 2, "name": "field"})
    content["annotations"] += [
        {"id": 999 + n, "image_id": n, "category_id": 2, "bbox": [9, 9, 700, 400]} for n in range(4)
    ]
    file.write_text(json.dumps(content))
    out = tmp_path / "my.py"
    main(["init", str(file.parent), "--out", str(out), "--preset", "small", "--no-estimate"])
    config = Config.fromfile(out)
    assert config.train_pipeline[2].whole > 0 and config.test_pipeline[1].whole
