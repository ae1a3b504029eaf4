import random

import numpy as np
import pytest
import torch
from mmcv.transforms import Compose
from mmdet.models import DetDataPreprocessor
from mmdet.structures.bbox import HorizontalBoxes
from PIL import Image
from scipy.stats import ks_2samp

from mmdino import zoo
from mmdino.data.augmentation import (
    BatchMixup,
    BatchResize,
    DistortColour,
    IoUCrop,
    LimitSize,
    Mosaic,
    colour,
)
from mmdino.errors import InputError

PACK = Compose([{"type": "mmdet.PackDetInputs"}])


@pytest.fixture(autouse=True)
def _seeded():
    np.random.seed(0)
    random.seed(0)


@pytest.fixture
def v2():
    return pytest.importorskip("torchvision.transforms.v2")


def painted(boxes, size=(120, 90), ignored=()):
    """Results of a black image whose box number n is filled with the colour channel n."""
    image = np.zeros((*size[::-1], 3), np.uint8)
    for channel, (x1, y1, x2, y2) in enumerate(boxes):
        image[y1:y2, x1:x2, channel] = 255
    labels = np.arange(len(boxes))
    return {
        "img": image,
        "img_shape": image.shape[:2],
        "gt_bboxes": HorizontalBoxes(torch.tensor(boxes, dtype=torch.float32).view(-1, 4)),
        "gt_bboxes_labels": labels,
        "gt_ignore_flags": np.isin(labels, ignored),
    }


def extent(mask):
    rows, columns = np.nonzero(np.asarray(mask))
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


BOXES = [[10, 10, 70, 60], [60, 40, 110, 80], [5, 70, 25, 85]]


@pytest.mark.parametrize(
    ("ours", "theirs", "amounts", "most"),
    [
        (colour.scale_brightness, "adjust_brightness", (0.875, 1.125), 1),
        (colour.scale_contrast, "adjust_contrast", (0.5, 1.5), 1),
        (colour.scale_saturation, "adjust_saturation", (0.5, 1.5), 2),
        (colour.turn_hue, "adjust_hue", (-0.05, 0.05), 6),  # OpenCV's hues are 2 degrees apart
    ],
)
def test_each_colour_change_is_torchvisions(v2, ours, theirs, amounts, most):
    bgr = (np.random.rand(30, 40, 3) * (255, 200, 120)).astype(np.uint8)
    rgb = torch.from_numpy(bgr).permute(2, 0, 1).flip(0)
    for amount in amounts:
        expected = getattr(v2.functional, theirs)(rgb, amount).flip(0).permute(1, 2, 0).numpy()
        assert np.abs(ours(bgr, amount).astype(int) - expected).max() <= most


def test_distorted_colours_are_spread_as_torchvisions(v2):
    bgr = np.array([[[30, 90, 200], [60, 120, 140]]], np.uint8)
    rgb, theirs = torch.from_numpy(bgr).permute(2, 0, 1).flip(0), v2.RandomPhotometricDistort()
    expected = np.array([theirs(rgb)[:, 0, 0].flip(0).tolist() for _ in range(800)])
    ours = np.array([DistortColour()({"img": bgr})["img"][0, 0] for _ in range(800)])
    assert ks_2samp(ours, expected).pvalue.min() > 0.01


def test_grey_images_are_distorted_and_deep_ones_refused():
    grey = np.random.randint(256, size=(8, 9), dtype=np.uint8)
    changed = DistortColour(prob=1)({"img": grey})["img"]
    assert changed.shape == grey.shape and (changed != grey).any()
    with pytest.raises(InputError, match=r"a\.tif was loaded as uint16"):
        DistortColour()({"img": grey.astype(np.uint16), "img_path": "a.tif"})


def test_crops_are_spread_as_torchvisions(v2):
    from torchvision.tv_tensors import BoundingBoxes

    boxes, crop = BoundingBoxes(BOXES, format="XYXY", canvas_size=(90, 120)), v2.RandomIoUCrop()
    expected, ours = [], []
    for _ in range(400):
        image, kept = crop(torch.zeros(1, 90, 120), boxes)
        expected.append([*image.shape[1:], (kept[:, 2] > 0).sum().item()])
        results = IoUCrop(prob=1)(painted(BOXES))
        ours.append([*results["img_shape"], len(results["gt_bboxes"])])
    assert ks_2samp(ours, expected).pvalue.min() > 0.01


def test_a_crop_keeps_boxes_on_their_pixels_and_is_not_chosen_for_a_crowd():
    for _ in range(100):
        results = IoUCrop(prob=1)(painted(BOXES, ignored=[1]))
        labels = results["gt_bboxes_labels"]
        assert (results["gt_ignore_flags"] == (labels == 1)).all() and set(labels) - {1}
        for box, label in zip(results["gt_bboxes"].numpy(), labels, strict=True):
            assert box.tolist() == extent(results["img"][..., label])
    for whole in (painted([]), painted(BOXES[:1], ignored=[0]), painted([[0, 0, 9, 1]], (900, 1))):
        assert IoUCrop(prob=1)(dict(whole))["img_shape"] == whole["img_shape"]


def test_a_mosaic_has_a_cell_for_each_of_four_images():
    mosaic = Mosaic(side=30, degrees=0, zoom=0, shift=0, remembered=3)
    for _ in range(5):
        mosaic(painted([[0, 0, 30, 60]], (60, 120), ignored=[0]))
    results = mosaic(painted([[30, 30, 60, 90]]))
    assert results["img_shape"] == (120, 80) and len(mosaic.tiles) == 3
    cells = [[10, 10, 20, 30], [40, 0, 55, 30], [0, 60, 15, 90], [40, 60, 55, 90]]
    np.testing.assert_allclose(results["gt_bboxes"].numpy(), cells, atol=1e-4)
    assert results["gt_ignore_flags"].tolist() == [False, True, True, True]
    assert mosaic(painted([], (9000, 2)))["img_shape"] == (120, 240)


@pytest.mark.parametrize("options", [{"degrees": 0, "zoom": 0.9}, {"zoom": 0.1, "shift": 0}])
def test_a_mosaics_boxes_follow_its_pixels(options):
    for _ in range(30):
        results = Mosaic(side=90, **options)(painted([[40, 30, 80, 60]]))
        boxes, paint = results["gt_bboxes"].numpy(), results["img"][..., 0] > 127
        assert len(boxes) == len(results["gt_bboxes_labels"]) == len(results["gt_ignore_flags"])
        unboxed = paint.copy()
        for box in boxes:
            x1, y1, x2, y2 = window = [
                *np.floor(box[:2]).astype(int),
                *np.ceil(box[2:]).astype(int),
            ]
            unboxed[y1:y2, x1:x2] = False
            own = np.add(extent(paint[y1:y2, x1:x2]), window[:2] * 2)
            assert np.abs(own - box).max() < (0.6 if "degrees" in options else 1.5)
        assert not unboxed.any()


def test_only_an_image_over_the_limit_is_shrunk():
    assert LimitSize((90, 200))(painted(BOXES))["img_shape"] == (90, 120)
    line = np.zeros((1, 500, 3), np.uint8)
    assert LimitSize((60, 60))({"img": line})["img"].shape == line.shape
    results = LimitSize((60, 60))(painted(BOXES))
    assert results["img_shape"] == (45, 60) and results["gt_bboxes"].numpy()[0, 2] == 35


def batch_of(*results):
    packed = [PACK(each) for each in results]
    data = {key: [each[key] for each in packed] for key in packed[0]}
    return DetDataPreprocessor(pad_size_divisor=32)(data, training=True).values()


def test_a_batchs_sizes_are_the_published_ones():
    sides = [*range(480, 640, 32), 640, 640, 640, *range(672, 801, 32)]
    assert BatchResize(repeats=3).sizes(640, 640) == [(side, side) for side in sides]
    for height, width in BatchResize().sizes(384, 1280):
        assert height % 32 == width % 32 == 0 and abs(height - width * 0.3) <= 16


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_resized_batch_keeps_boxes_and_shapes_on_their_pixels(mode):
    seen = set()
    for _ in range(20):
        small = painted([[0, 0, 70, 50]], (70, 50))
        results = painted(BOXES, (256, 128), ignored=[2]), small, painted([])
        images, samples = BatchResize(mode=mode)(*batch_of(*results))
        seen.add(images.shape[2:])
        assert samples[0].img_shape == samples[1].batch_input_shape == images.shape[2:]
        assert np.abs(np.subtract(samples[1].img_shape[::-1], extent(images[1, 0])[2:])).max() <= 1
        assert not len(samples[2].gt_instances)
        boxes = torch.cat([samples[0].gt_instances.bboxes, samples[0].ignored_instances.bboxes])
        for box, channel in zip(boxes.numpy(), images[0], strict=True):
            assert np.abs(box - extent(channel > 127)).max() < 1
    assert len(seen) == 5


def test_mixup_blends_each_image_with_the_one_before_and_keeps_both_truths():
    results = painted(BOXES, ignored=[2]), painted(BOXES[:1], (70, 96)), painted([])
    images, samples = batch_of(*results)
    mixed, both = BatchMixup(prob=1)(images, samples)
    share = mixed[0, 1].max() / 255
    assert 0.45 <= share <= 0.55
    torch.testing.assert_close(mixed, share * images + (1 - share) * images[[2, 0, 1]])
    assert [s.gt_instances.labels.tolist() for s in both] == [[0, 1], [0, 0, 1], [0]]
    assert [len(s.ignored_instances) for s in both] == [1, 1, 0]
    assert [s.img_shape for s in both] == [(90, 120), (96, 120), (96, 120)]
    assert len(BatchMixup(prob=1)(images[:1], samples[:1])[1][0].gt_instances) == 2


def test_the_test_pipeline_stretches_by_pillows_filter(export):
    path = str(export.images / "1.jpg")
    packed = Compose(zoo.load("_base_/coco_realtime.py").test_pipeline)(
        {"img_path": path, "instances": []}
    )
    expected = np.array(Image.open(path).resize((640, 640), Image.Resampling.BILINEAR))
    assert np.array_equal(packed["inputs"].flip(0).permute(1, 2, 0), expected)


@pytest.mark.parametrize("name", ["dfine_schedule", "deim_schedule"])
def test_the_published_pipelines_keep_empty_images_and_crowds(export, name):
    pipeline = Compose(zoo.load(f"_base_/{name}.py").train_dataloader.dataset.pipeline)
    crowd = {"bbox": [9, 9, 50, 40], "bbox_label": 0, "ignore_flag": 1}
    crowds = 0
    for instances in [[], [crowd]] * 8:
        packed = pipeline({"img_path": str(export.images / "1.jpg"), "instances": instances})
        assert packed["inputs"].shape == (3, 640, 640)
        assert not len(packed["data_samples"].gt_instances)
        crowds += len(packed["data_samples"].ignored_instances) > 0
    assert crowds >= 8
