import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from mmcv.ops import multi_scale_deform_attn
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from PIL import Image
from pycocotools.coco import COCO

from mmdino import Detector, zoo
from mmdino.apis.detect import models
from mmdino.apis.detect.explanation import trace
from mmdino.cli.main import main
from mmdino.errors import InputError
from tests.inference.folders import NAMES, write_folder
from tests.support import STOCK_CONFIGS, make_batch, small_dense, small_dino, twins


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    return write_folder(tmp_path_factory.mktemp("model"), small_dino())


@pytest.fixture
def photo(shapes):
    return Image.open(shapes / "val" / "0001.jpg").resize((200, 130))


def test_every_form_of_an_image_gives_stock_mmdets_detections(folder, photo, tmp_path):
    photo.save(tmp_path / "plain.png")
    stock = init_detector(str(folder / "config.py"), str(folder / "model.pth"), device="cpu")
    expected = inference_detector(stock, str(tmp_path / "plain.png")).pred_instances
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "größe 1.png", exif=exif)
    detector, turned = Detector(folder, score_thr=0, device="cpu"), tmp_path / "größe 1.png"
    forms = [str(tmp_path / "plain.png"), turned, Image.open(turned), photo.convert("RGBA")]
    for form in (*forms, np.asarray(photo), np.asarray(photo).astype(np.uint16) * 257):
        found = detector(form)
        np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-4)
        np.testing.assert_allclose(found.boxes[:5], expected.bboxes[:5], atol=0.01)
        assert found.names[:5] == [NAMES[label] for label in expected.labels[:5]]


def test_grey_images_of_8_and_16_bits(folder, photo, tmp_path):
    detector, grey = Detector(folder, score_thr=0), photo.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    deep.save(tmp_path / "deep.png")
    for form in (grey, np.asarray(grey), deep, tmp_path / "deep.png"):
        assert np.array_equal(detector(form).image, grey.convert("RGB"))
    with pytest.raises(InputError, match="channels last"):
        detector(np.ones((3, 9, 9), np.uint8))


def test_12_bit_float_and_transparent_images_detect_as_their_plain_pictures(
    folder, photo, tmp_path
):
    detector, grey = Detector(folder, score_thr=0), np.array(photo.convert("L"))
    shapes = np.where(grey > np.median(grey), 255, 0).astype(np.uint8)
    pairs = {
        "12.png": (grey.astype(np.uint16) * 16, grey),
        "float.tif": (grey / np.float32(255), grey),
        "clear.png": (np.dstack([0 * shapes] * 3 + [shapes]), 255 - shapes),
    }
    for name, (pixels, plain) in pairs.items():
        Image.fromarray(pixels).save(tmp_path / name)
        for form in (tmp_path / name, Image.open(tmp_path / name), pixels):
            np.testing.assert_array_equal(detector(form).boxes, detector(plain).boxes)


def test_mmdets_inferencer_reads_files_with_our_loader_and_the_stored_scale(photo, tmp_path):
    folder = write_folder(tmp_path, small_dino(), pixel_range=(0, 16384))
    grey = np.array(photo.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 16).save(deep := tmp_path / "deep.png")
    inferencer = DetInferencer(
        str(folder / "config.py"), str(folder / "model.pth"), "cpu", show_progress=False
    )
    expected = Detector(folder, score_thr=0)(grey // 4).scores
    for source in (str(deep), np.dstack([grey // 4] * 3)):
        np.testing.assert_allclose(
            inferencer(source)["predictions"][0]["scores"], expected, rtol=1e-4
        )


GREY_MODEL = {
    "backbone__in_channels": 1,
    "data_preprocessor": {"mean": [120], "std": [58], "bgr_to_rgb": False},
}
RESIZE = {"type": "Resize", "scale": (160, 120), "keep_ratio": True}
PIPELINES = {
    "one channel": (GREY_MODEL, [{"type": "LoadImageFromFile", "color_type": "grayscale"}, RESIZE]),
    "raw values": (
        GREY_MODEL,
        [{"type": "mmdino.LoadImage", "color_type": "unchanged", "to_float32": True}],
    ),
    "padded": ({}, [{"type": "mmdino.LoadImage"}, RESIZE, {"type": "Pad", "size": (192, 192)}]),
    "dotted": (
        {"type": "mmdet.models.detectors.dino.DINO"},
        [
            {"type": "mmcv.transforms.loading.LoadImageFromFile"},
            {"type": "mmdet.datasets.transforms.loading.LoadAnnotations", "with_mask": True},
            {"type": "FilterAnnotations", "keep_empty": False},
            {**RESIZE, "type": "mmdet.datasets.transforms.transforms.Resize"},
        ],
    ),
}


@pytest.mark.parametrize("kind", PIPELINES)
def test_any_test_pipeline_detects_as_it_validates(kind, photo, tmp_path):
    edits, steps = PIPELINES[kind]
    steps = [*steps, {"type": "PackDetInputs"}]
    detector = Detector(write_folder(tmp_path, small_dino(**edits), steps), score_thr=0)
    if kind == "raw values":
        photo = Image.fromarray(np.array(photo.convert("L"), np.uint16) * 3)
    photo.save(path := tmp_path / "a.png")
    packed = Compose(steps)({"img_path": str(path), "instances": []})
    with torch.no_grad():
        expected = detector.model.test_step(pseudo_collate([packed]))[0].pred_instances
    found = detector(path)
    np.testing.assert_array_equal(found.boxes, expected.bboxes)
    np.testing.assert_allclose(detector(photo).image, found.image, atol=1)  # greys round apart
    assert found.draw().size == photo.size and detector.explain(path, top=1).size == (640, 416)


def test_a_run_with_no_test_pipeline_for_its_images_detects_by_trainings(photo, tmp_path):
    config = Config.fromfile(write_folder(tmp_path, small_dino(**GREY_MODEL)) / "config.py")
    config.work_dir = str(tmp_path)
    config.train_dataloader.dataset.pipeline[0].color_type = "grayscale"
    config.dump(tmp_path / "config.py")
    assert Detector(tmp_path).prepare(photo).batch["inputs"][0].shape == (1, 800, 1231)


def test_four_threads_give_what_one_does(folder, photo):
    photos = [photo.rotate(90 * turns, expand=True) for turns in range(4)]
    shared, scope = Detector(folder, score_thr=0), DefaultScope.get_current_instance().instance_name

    def work(job):
        number, kind = job
        if kind == "explain":
            return shared.explain(photos[number], top=1).tobytes()
        detector = Detector(folder, score_thr=0) if kind == "build" else shared
        return detector(photos[number]).boxes.tobytes()

    jobs = [(number, kind) for number in range(4) for kind in ("explain", "call")] * 2
    jobs += [(number, "build") for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, jobs)) == list(map(work, jobs))
    assert DefaultScope.get_current_instance().instance_name == scope


def test_threshold_and_one_label(folder, photo):
    every = Detector(folder, score_thr=0)(photo)
    assert len(Detector(folder, score_thr=float(every.scores[4]))(photo)) == 4
    single = Detector(folder, score_thr=0, one_label_per_box=True)(photo)
    assert len(np.unique(single.boxes, axis=0)) == len(single) == 20


@pytest.mark.parametrize("kind", ["dino", "detr", "dab"])
def test_the_command_keeps_every_image_and_names_the_broken(kind, photo, tmp_path, capsys):
    model = write_folder(tmp_path, small_dino() if kind == "dino" else small_dense(kind))
    images, out = tmp_path / "images", tmp_path / "out"
    (images / "sub").mkdir(parents=True)
    for name in ("a.jpg", "a.PNG", "sub/a.jpg"):
        photo.save(images / name)
    for name in ("broken.jpg", "._a.jpg", "notes.txt"):
        (images / name).write_text("no image")
    command = [
        "detect",
        str(model),
        str(images),
        "--out",
        str(out),
        "--score-thr",
        "0",
        "--explain",
    ]
    with pytest.raises(SystemExit):
        main(command)
    assert f"1 file failed:\n- {images / 'broken.jpg'} is empty, cut" in capsys.readouterr().err
    names = {str(path.relative_to(out)) for path in out.rglob("*.jpg")}
    assert len(names) == 6 and {"a_jpg.jpg", "a_PNG.jpg", "sub/a_explained.jpg"} < names
    results = COCO(out / "results.json")
    assert len(results.imgs) == 3 and len(results.anns) == 60
    first, found = results.anns[1], Detector(model, score_thr=0)(results.imgs[1]["file_name"])
    assert results.cats[first["category_id"]]["name"] == found.names[0]
    low, high = found.boxes[0].reshape(2, 2)
    assert first["bbox"] == pytest.approx([*low, *(high - low)], abs=0.01)
    with pytest.raises(SystemExit):
        main(command)
    assert len(json.loads((out / "results.json").read_text())["images"]) == 3


@torch.no_grad()
def test_a_trace_has_stocks_boxes_and_sampling_points(monkeypatch):
    stock, ours = twins(small_dino())
    images, samples = make_batch(sizes=[(120, 150)], counts=[0])
    calls, op = [], multi_scale_deform_attn.multi_scale_deformable_attn_pytorch
    monkeypatch.setattr(multi_scale_deform_attn, op.__name__, lambda *a: calls.append(a) or op(*a))
    logits, boxes = stock.eval()(images, samples, mode="tensor")
    best, query = trace(ours.eval(), images, (120, 150))[0], logits[-1, 0].amax(1).argmax()
    assert len(best.corners) == 4
    torch.testing.assert_close(best.corners[1:].view(3, 2, 2).mean(1), boxes[:, 0, query, :2])
    locations, weights = (part[0, query] for part in calls[-1][2:])
    expected = torch.cat([locations, weights[..., None]], -1).view(-1, 3)
    torch.testing.assert_close(best.points, expected, rtol=0, atol=1e-4)


def test_a_moved_work_folder_gives_its_best_or_else_its_last(folder, tmp_path):
    shutil.copy(folder / "config.py", tmp_path / "run.py")
    (tmp_path / "last_checkpoint").write_text("/where/it/was/epoch_2.pth")
    for name in ("epoch_2.pth", "best_coco_bbox_mAP_epoch_1.pth"):
        shutil.copy(folder / "model.pth", tmp_path / name)
        assert Detector(tmp_path).weights == str(tmp_path / name)


def test_weights_of_another_model_are_refused(folder, tmp_path):
    write_folder(tmp_path, small_dino(num_queries=7))
    shutil.copy(folder / "model.pth", tmp_path)
    with pytest.raises(ValueError, match=r"(?s)model\.pth.*query_embedding\.weight \(30, 256\)"):
        Detector(tmp_path)


def test_published_names_lead_to_mmdets_zoo(folder, monkeypatch):
    asked = []
    monkeypatch.setattr(models, "fetch", lambda url: asked.append(url) or folder / "model.pth")
    for name, (config, _) in zoo.published().items():
        assert models.find_model(name).classes[0] == "person"
        assert config.stem in asked[-1]
        assert asked[-1] in (STOCK_CONFIGS / config.parent.name / "metafile.yml").read_text()
    with pytest.raises(FileNotFoundError, match=r"detr-r50, .*dino-r50"):
        Detector("dino-r51")
