import uuid

import cv2
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner
from PIL import Image

from mmdino import Detector
from mmdino.errors import InputError
from mmdino.models.detectors.base import SetDetector
from tests.exports import HEIGHT, WIDTH, Export, each

STAGES = ("train", "val", "test")
GREY = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH), dtype=np.uint8)


def fill(export, *images, suffix="png"):
    """The export's four images become these; the last one is repeated."""
    export.edit(each("images", file_name=lambda name: f"{name.partition('.')[0]}.{suffix}"))
    for number in range(4):
        cv2.imwrite(
            str(export.images / f"{number + 1}.{suffix}"), images[min(number, len(images) - 1)]
        )
    return export


def times(factor):
    return GREY.astype(np.uint16) * factor


def on(export, *stages):
    edits = {f"{stage}_dataloader__dataset__data_root": str(export.images) for stage in stages}
    edits |= {f"{s}_evaluator__ann_file": str(export.file) for s in stages if s != "train"}
    return edits | {f"{stage}_dataloader__dataset__ann_file": str(export.file) for stage in stages}


def runner_of(run, loader="mmdino.LoadImage", folder="work", **edits):
    run.work_dir = run.folder / folder
    steps = [{"type": name} for name in (loader, "LoadAnnotations")]
    resize = {"type": "Resize", "scale": (WIDTH, HEIGHT)}
    plain = {
        f"{s}_dataloader__dataset__pipeline": [*steps, resize, {"type": "PackDetInputs"}]
        for s in STAGES
    }
    config = Config.fromfile(run.config(default_hooks__checks__trial=False, **plain | edits))
    config.experiment_name = uuid.uuid4().hex
    return Runner.from_cfg(config)


@pytest.fixture
def brightest(monkeypatch):
    """The greatest pixel values of the images that the model was given, in training and not."""
    seen, forward = {"loss": set(), "predict": set()}, SetDetector.forward

    def watch(model, inputs, data_samples=None, mode="tensor"):
        pixels = inputs * model.data_preprocessor.std + model.data_preprocessor.mean
        seen[mode] |= {round(image.max().item()) for image in pixels}
        return forward(model, inputs, data_samples, mode)

    monkeypatch.setattr(SetDetector, "forward", watch)
    return seen


def stored(run, name="epoch_1.pth"):
    return run.checkpoint(name)["meta"]["dataset_meta"]


def test_the_training_sets_scale_serves_validation_tests_resumes_and_detection(
    run, export, brightest
):
    fill(export, times(16), times(4))
    dark = fill(Export(run.folder / "dark"), times(2))
    runner_of(run, **on(dark, "val")).train()
    assert brightest == {"loss": {255, 63}, "predict": {31}}
    assert stored(run)["pixel_range"] == (0, 4096)
    assert Detector(run.work_dir)(dark.images / "1.png").image.max() == 31

    last = str(run.work_dir / "epoch_1.pth")
    brightest["loss"].clear()
    runner_of(run, folder="test", load_from=last, **on(dark, "test")).test()
    assert brightest["predict"] == {31}
    more = {"load_from": last, "resume": True, "train_cfg__max_epochs": 2}
    runner_of(run, **more, **on(dark, "train")).train()
    assert brightest["loss"] == {31} and stored(run, "epoch_2.pth")["pixel_range"] == (0, 4096)
    with pytest.raises(InputError, match=r"0 to 4096 .* set its type to mmdino\.LoadImage"):
        runner_of(
            run, "LoadImageFromFile", "test", load_from=str(run.work_dir / "epoch_2.pth")
        ).test()


def test_workers_that_start_with_their_loop_learn_the_scale(run, export, brightest):
    fill(export, np.float32(GREY) / 255, np.float32(GREY) / 510, suffix="tif")
    loop = {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": 2}
    workers = {"num_workers": 1, "persistent_workers": True}
    runner_of(run, train_cfg=loop, train_dataloader=workers).train()
    assert brightest["loss"] == {255, 128}


@pytest.mark.parametrize("unread", [False, True])
def test_the_config_may_set_the_range_and_unchecked_files_still_do(run, export, brightest, unread):
    fill(export, times(16))
    given = {"train_dataloader__dataset__metainfo": {"_delete_": True, "pixel_range": [0, 8192]}}
    runner_of(run, **{"default_hooks__checks__images": False} if unread else given).train()
    assert brightest["loss"] == brightest["predict"] == {255 if unread else 127}


def test_a_model_that_saw_no_deep_image_takes_them_at_their_own_scale(run, export, brightest):
    deep = fill(Export(run.folder / "deep"), times(16), times(4))
    runner_of(run, **on(deep, "val")).train()
    assert brightest["predict"] == {255, 63} and stored(run)["pixel_range"] is None
    assert np.array_equal(Detector(run.work_dir)(deep.images / "1.png").image[..., 0], GREY)


def test_weights_that_store_no_scale_keep_what_mmcvs_loader_showed_them(
    run, export, brightest, logged
):
    clear = np.dstack([GREY] * 3 + [GREY // 128 * 255]) // np.uint8([8, 8, 8, 1])
    fill(export, clear, times(16))
    runner_of(run, "LoadImageFromFile").train()
    warnings = " ".join(text for level, text in logged if level == "WARNING")
    assert "nearly blank" in warnings and "To put them on white" in warnings
    assert (stored(run)["pixel_range"], stored(run)["on_white"]) == ((0, 65536), False)
    checkpoint, last = run.checkpoint(), run.work_dir / "epoch_1.pth"
    for key in ("pixel_range", "on_white"):
        del checkpoint["meta"]["dataset_meta"][key]
    torch.save(checkpoint, last)

    detector = Detector(run.work_dir)
    with pytest.warns(UserWarning, match="nearly blank"):
        assert detector(export.images / "2.png").image.max() == 15
    assert detector(Image.open(export.images / "1.png")).image.max() == 31
    runner_of(run, folder="test", load_from=str(last)).test()
    runner_of(run, load_from=str(last), resume=True, train_cfg__max_epochs=2).train()
    assert brightest == {"loss": {15, 31}, "predict": {15, 31}}
