"""The stock runner, through our tools and through mim."""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector

from mmdino import Detector, zoo
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.cli import test as test_tool
from mmdino.cli import train as train_tool
from mmdino.zoo import CONFIGS
from tests.fork import FORKED_DINO
from tests.support import edited

DEMO = CONFIGS / "demo" / "dino-tiny_shapes.py"
ONE_EPOCH = ["--cfg-options", "train_cfg.max_epochs=1"]
TWO_EPOCHS = ["--cfg-options", "train_cfg.max_epochs=2"]


@pytest.fixture(autouse=True)
def _beside_the_data(shapes, monkeypatch):
    monkeypatch.chdir(shapes.parent)


def mim(*arguments, cwd=None):
    command = [Path(sys.executable).with_name("mim"), *map(str, arguments)]
    if not command[0].exists():
        pytest.skip("needs openmim")
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def train(work_dir, *arguments, config=DEMO):
    train_tool.main([str(config), "--work-dir", str(work_dir), *map(str, arguments)])


@pytest.fixture(scope="module")
def checkpoint(shapes, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("run")
    mim("train", "mmdino", DEMO.name, "--work-dir", work_dir, *ONE_EPOCH, cwd=shapes.parent)
    return work_dir / "epoch_1.pth"


def test_mim_test_finds_the_config_by_name(checkpoint, tmp_path):
    out = tmp_path / "found.pkl"
    flags = "--work-dir", tmp_path, "--out", out, "--show-dir", "pictures"
    assert "bbox_mAP:" in mim("test", "mmdino", DEMO.name, "--checkpoint", checkpoint, *flags)
    assert len(pickle.loads(out.read_bytes())) == 8
    assert len(list(tmp_path.glob("*/pictures/*.jpg"))) > 0


def test_mmdets_own_tool_resumes_our_run(checkpoint, tmp_path):
    package = "onedl-mmdetection" if FORKED_DINO else "mmdet"
    log = mim("train", package, DEMO, "--work-dir", tmp_path, "--resume", checkpoint, *TWO_EPOCHS)
    assert "resumed epoch: 1, iter: 2" in log
    assert re.search("uses the (numba|triton|mmcv) kernel", log)
    assert read_checkpoint(tmp_path / "epoch_2.pth")["meta"]["iter"] == 4


def test_mmdets_apis(checkpoint, shapes):
    image = str(shapes / "val" / "0001.jpg")
    found = inference_detector(init_detector(str(DEMO), str(checkpoint), device="cpu"), image)
    inferred = DetInferencer(str(DEMO), str(checkpoint), device="cpu")(image)["predictions"][0]
    assert len(found.pred_instances) == 20
    assert inferred["scores"] == pytest.approx(found.pred_instances.scores.tolist())


def test_resume_never_evaluates_stored_config_text(checkpoint, tmp_path, capsys):
    content = read_checkpoint(checkpoint)
    text = f"open({str(tmp_path / 'ran')!r}, 'w').close()"
    content["meta"].update(config=text, cfg=text)
    content["message_hub"]["runtime_info"]["cfg"] = text
    torch.save(content, tmp_path / "with_text.pth")
    train(tmp_path, "--resume", tmp_path / "with_text.pth", *TWO_EPOCHS)
    with pytest.raises(ValueError, match="Cannot find the config"):
        DetInferencer(weights=str(tmp_path / "with_text.pth"), device="cpu")
    assert "resumed epoch: 1" in capsys.readouterr().out
    assert not (tmp_path / "ran").exists()


def test_resume_with_nothing_to_resume_keeps_load_from(checkpoint, tmp_path):
    frozen = "optim_wrapper.optimizer.lr=0"
    train(tmp_path, "--resume", *ONE_EPOCH, f"load_from={checkpoint}", frozen)
    before, after = (read_checkpoint(path) for path in (checkpoint, tmp_path / "epoch_1.pth"))
    assert torch.equal(before["state_dict"]["level_embed"], after["state_dict"]["level_embed"])


def test_auto_scale_lr(tmp_path):
    train(tmp_path, "--auto-scale-lr", *ONE_EPOCH)
    group = read_checkpoint(tmp_path / "epoch_1.pth")["optimizer"]["param_groups"][0]
    assert group["initial_lr"] == pytest.approx(2e-3 * 8 / 16)


def test_a_run_that_stock_dino_began_goes_on_as_ours(tmp_path, capsys):
    options = [  # stock DINO has no other width
        *(
            f"model.{part}.embed_dims=256"
            for part in (
                "encoder.layer_cfg.self_attn_cfg",
                "encoder.layer_cfg.ffn_cfg",
                "decoder.layer_cfg.self_attn_cfg",
                "decoder.layer_cfg.cross_attn_cfg",
                "decoder.layer_cfg.ffn_cfg",
                "bbox_head",
            )
        ),
        "model.neck.out_channels=256",
        "model.neck.in_channels=[32,64]",
        "model.neck.num_outs=4",
        "model.positional_encoding.num_feats=128",
        "optim_wrapper.paramwise_cfg.norm_decay_mult=0",
    ]
    train(tmp_path, *ONE_EPOCH, "model.type=DINO", "optim_wrapper.optimizer.type=AdamW", *options)
    train(tmp_path, "--resume", *TWO_EPOCHS, *options)
    last = tmp_path / "epoch_2.pth"
    test_tool.main([str(DEMO), str(last), "--work-dir", str(tmp_path), *ONE_EPOCH, *options])
    log = capsys.readouterr().out
    assert "resumed epoch: 1, iter: 2" in log and "bbox_mAP:" in log
    assert "do not match" not in log
    assert {
        state["step"].item() for state in read_checkpoint(last)["optimizer"]["state"].values()
    } == {4}


@pytest.mark.parametrize(
    "name",
    [zoo.DETR.config, zoo.DAB_DETR.config, zoo.DN_DETR.config, zoo.DN_DEFORMABLE_DETR.config],
)
def test_each_model_trains_resumes_evaluates_and_detects(name, shapes, tmp_path, capsys):
    config, model = zoo.load(DEMO), zoo.load(name).model
    small = {
        "backbone": {"depth": 18, "base_channels": 8, "init_cfg": None},
        "encoder.num_layers": 1,
        "decoder.num_layers": 2,
        "num_queries": 10,
        "bbox_head.num_classes": 3,
    }
    config.model = edited(model, small)
    config.dump(tmp_path / "small.py")
    train(tmp_path / "run", *ONE_EPOCH, config=tmp_path / "small.py")
    train(tmp_path / "run", "--resume", *TWO_EPOCHS, config=tmp_path / "small.py")
    log = capsys.readouterr().out
    assert "resumed epoch: 1, iter: 2" in log and "Epoch(val) [2]" in log
    detector = Detector(tmp_path / "run", score_thr=0)
    assert detector.weights.endswith("epoch_2.pth")
    assert set(detector(shapes / "val" / "0001.jpg").names) <= {"disc", "square", "triangle"}


def test_validation_under_ema_sees_the_averaged_weights(tmp_path):
    config = zoo.load(DEMO)
    config.custom_hooks = [{"type": "EMAHook", "momentum": 0.5, "update_buffers": True}]
    config.model.backbone.norm_eval = True
    config.train_cfg.val_interval = 1
    config.val_evaluator.outfile_prefix = str(tmp_path / "val")
    config.dump(tmp_path / "ema.py")
    train(tmp_path / "run", *TWO_EPOCHS, config=tmp_path / "ema.py")
    validated = json.loads((tmp_path / "val.bbox.json").read_text())[:20]
    detector = Detector(tmp_path / "run", score_thr=0)
    detector.model.backbone.register_forward_hook(lambda *_: None)  # so that nothing is folded
    found = detector("shapes/val/0001.jpg")
    assert [box["score"] for box in validated] == pytest.approx(found.scores.tolist(), rel=1e-3)


def test_mim_search_finds_every_config():
    listed = mim("search", "mmdino", "--display-width", 200)
    assert all(path.stem in listed for path in CONFIGS.glob("*/*_coco.py"))
