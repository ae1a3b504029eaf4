"""Models of other kinds, with no checkpoint."""

from importlib import import_module

import pytest
import torch
from mmengine.config import Config

from mmdino import zoo
from mmdino.apis.benchmark.entries import Entry
from mmdino.apis.benchmark.random_weights import CANDIDATES
from mmdino.apis.benchmark.sizes import Shape, at_size
from mmdino.apis.benchmark.subject import Setup, Subject
from mmdino.apis.detect.images import Preparation
from tests.benchmark.detectors import SMALL, write_small


@pytest.mark.parametrize("name", SMALL)
def test_nms_has_work_and_a_step_trains_at_any_size(name, tmp_path, monkeypatch):
    entry = Entry(name, str(write_small(name, tmp_path)))
    subject = Subject(entry, Setup(torch.device("cpu"), test_size=250, train_size=70))
    subject.use(None)
    ops, given = import_module("mmcv.ops.nms"), []
    nms = ops.nms

    def counting(boxes, *arguments, **options):
        given.append(len(boxes))
        return nms(boxes, *arguments, **options)

    monkeypatch.setattr(ops, "nms", counting)
    subject.infer(5, images=1)
    assert CANDIDATES / 4 < given[-1] < 4 * CANDIDATES and subject.detections[0] > 0
    sides = []
    subject.model.backbone.register_forward_pre_hook(lambda _, x: sides.extend(x[0].shape[2:]))
    subject.train(0, images=2)
    assert subject.optimiser.optimizer.state and max(sides) <= 128


@pytest.mark.parametrize(
    ("name", "size", "short_side", "fixed"),
    [
        ("dino-4scale_r50_8xb2-12e_coco", None, 800, None),
        ("dino-4scale_r50_8xb2-12e_coco", 250, 250, None),
        ("dino_small_fast", None, 240, None),
        ("rtmdet_tiny_8xb32-300e_coco", None, 640, (640, 640)),
        ("yolox_s_8xb8-300e_coco", 250, 256, (256, 256)),
        ("ssd300_coco", 300, 300, (300, 300)),
        ("coco_realtime", None, 640, (640, 640)),
        ("coco_realtime", 100, 96, (96, 96)),
    ],
)
def test_sizes_come_from_the_test_pipeline(name, size, short_side, fixed):
    config = at_size(Config.fromfile(zoo.locate(name)), size)
    shape = Shape.of(Preparation(config, {}))
    assert (shape.short_side, shape.fixed) == (short_side, fixed)
    assert shape.accepted((75, 101)) == (fixed or (75, 101))


def test_training_sizes_keep_the_divisor_that_a_pipeline_pads_to():
    config = at_size(Config({}), None)
    config.test_dataloader.dataset.pipeline.insert(2, {"type": "Pad", "size_divisor": 32})
    assert Shape.of(Preparation(config, {})).accepted((75, 101)) == (96, 128)
