import pickle

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from PIL import Image

from mmdino.models.detectors.base import SetDetector
from mmdino.utils import precision

ONE_BY_ONE = {"val_dataloader__batch_size": 1, "test_dataloader__batch_size": 1}


@HOOKS.register_module(force=True)
class MeddlingHook(Hook):
    def before_test_iter(self, runner, batch_idx, data_batch=None):
        pass


@pytest.fixture
def passes(monkeypatch):
    """The images, the mode and the precision of each pass through a network."""
    seen, run = [], SetDetector.run

    def watching(model, images, *args, **options):
        seen.append((len(images), model.training, model.precision))
        return run(model, images, *args, **options)

    monkeypatch.setattr(SetDetector, "run", watching)
    return seen


def test_images_of_one_size_go_together_and_give_the_same(run, export, passes, tmp_path):
    Image.open(export.images / "4.jpg").resize((64, 64)).save(export.images / "4.jpg")
    export.edit(lambda content: content["images"][3].update(height=64))
    run.train(**ONE_BY_ONE)
    assert [images for images, *_ in passes[-2:]] == [3, 1]
    results = []
    for edits, sizes in (
        ({}, [3, 1]),
        ({"default_hooks__batching": None}, [1] * 4),
        ({"custom_hooks": [{"type": "MeddlingHook"}]}, [1] * 4),
    ):
        passes.clear()
        run.test(run.work_dir / "epoch_1.pth", "--out", tmp_path / "out.pkl", **ONE_BY_ONE, **edits)
        assert [images for images, *_ in passes] == sizes
        results.append(pickle.loads((tmp_path / "out.pkl").read_bytes()))
    for together, alone in zip(*results[:2], strict=True):
        assert together["img_id"] == alone["img_id"]
        scores = (sample["pred_instances"]["scores"] for sample in (together, alone))
        torch.testing.assert_close(*scores)


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about machines with no GPU")
@pytest.mark.parametrize("has_arithmetic", [True, False])
def test_amp_on_a_cpu_is_bfloat16_where_it_can_be(run, passes, monkeypatch, has_arithmetic):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: has_arithmetic)
    log, used = run.train("--amp"), "bfloat16" if has_arithmetic else "float32"
    assert ("no bfloat16 arithmetic" not in log) == has_arithmetic
    assert {kind for _, training, kind in passes if training} == {used} == {passes[-1][2]}
    floats = (x for x in run.checkpoint()["state_dict"].values() if x.is_floating_point())
    assert {x.dtype for x in floats} == {torch.float32}
    for flags, expected in ((), "float32"), (("--precision", "bfloat16"), used):
        assert "bbox_mAP:" in run.test(run.work_dir / "epoch_1.pth", *flags)
        assert passes[-1][2] == expected
    assert "default_hooks.precision" in run.train("--resume", train_cfg__max_epochs=2)
    assert passes[-1][2] == "float32" and run.checkpoint("epoch_2.pth")["meta"]["epoch"] == 2
