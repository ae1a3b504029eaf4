import json
import re

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmdino import zoo
from tests.exports import each
from tests.runs import tiny_config
from tests.support import scramble


def test_a_healthy_run_is_brief_and_its_files_are_full(run, export, tmp_path):
    names = {"RBC": "红细胞", "WBC": "leucócito", "Platelets": "тромбоцит"}
    export.edit(each("categories", name=names.get))
    state = scramble(zoo.build(tiny_config(export).model)).backbone.state_dict()
    torch.save(state | {"fc.weight": torch.ones(2), "fc.bias": torch.ones(2)}, tmp_path / "r.pth")
    pretrained = {"_delete_": True, "type": "Pretrained", "checkpoint": str(tmp_path / "r.pth")}
    log = run.train(
        model__backbone={"frozen_stages": 1, "init_cfg": pretrained},
        optim_wrapper__paramwise_cfg={"custom_keys": {"backbone": {"lr_mult": 0.1}}},
        val_evaluator__classwise=True,
    )
    start, line = re.match(r"(.*?)([^\n]*Epoch\(train\)[^\n]*)", log, re.DOTALL).groups()
    assert len(start.splitlines()) <= 8 and "WARNING" not in log
    for said in ("4 images, 8 boxes", "3 classes: 红细胞, leucócito", "Weights: the backbone's"):
        assert said in start
    assert "bbox_mAP:" in log and "coco/leucócito_precision" in log and "-1: there are no" in log

    scalars = json.loads(
        next(run.work_dir.glob("*/vis_data/scalars.json")).read_text().splitlines()[0]
    )
    shown = dict(re.findall(r"[=+] (\w+) ([\d.]+)", line))
    assert list(shown) == ["cls", "bbox", "iou", "denoising"]
    assert sum(map(float, shown.values())) == pytest.approx(scalars["loss"], abs=0.01)
    terms = (scalars[f"{layer}loss_iou"] for layer in ("", "d0.", "enc_"))
    assert float(shown["iou"]) == pytest.approx(sum(terms), abs=0.002)
    file = next(run.work_dir.glob("*/*.log")).read_text()
    assert "d0.dn_loss_bbox: " in file and "System environment" in file


def test_validation_loss_is_the_models_on_resized_boxes(run):
    config = Config.fromfile(run.config(custom_hooks=[{"type": "mmdino.ValidationLossHook"}]))
    runner = Runner.from_cfg(config)
    runner.train()
    load, resize, boxes, pack = config.val_dataloader.dataset.pipeline
    config.val_dataloader.dataset.pipeline = [load, boxes, resize, pack]
    model, losses = runner.model.eval(), []
    for batch in Runner.build_dataloader(config.val_dataloader):
        losses.append(sum(model(**model.data_preprocessor(batch), mode="loss").values()).item())
    found = runner.message_hub.get_scalar("val/loss").current()
    assert found == pytest.approx(sum(losses) / len(losses), rel=1e-4)
