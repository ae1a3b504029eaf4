"""mmdet's own detectors, from its own configs, through our train and test commands."""

import json
import pickle
import re

import pytest
import torch
from mmcv.ops import bbox_overlaps
from mmdet.models import RetinaNet
from mmengine.hooks import IterTimerHook

from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.cli import test as test_tool
from mmdino.cli import train as train_tool
from tests.fork import FORKED_DINO
from tests.mmcv_ext.cases import on_lite
from tests.support import ROOT

# Each with a weight that training must move.
USUAL = {
    "faster_rcnn": "roi_head.bbox_head.shared_fcs.0.bias",
    "cascade_rcnn": "roi_head.bbox_head.2.shared_fcs.0.bias",
    "mask_rcnn": "roi_head.mask_head.conv_logits.bias",
    "retinanet": "bbox_head.retina_reg.bias",
    "atss": "bbox_head.atss_centerness.bias",
    "rtmdet": "backbone.stem.0.bn.bias",
    "yolox": "backbone.stem.conv.bn.bias",
    "ddq": "query_map.bias",
    "dcn": "backbone.layer4.2.bn3.weight",
    "dcnv2": "backbone.layer4.2.bn3.weight",
}


PROJECT = "model_zoo"


@pytest.fixture
def small(load, tmp_path):
    """Writes a folder's config, cut small, and gives its path."""

    def write(folder, **edits):
        load("drawn").draw(tmp_path / "data")
        edits |= {"work_dir": str(tmp_path / "work"), "randomness": {"seed": 0}}
        config = load("cutting").cut(load("choices").config_of(folder), tmp_path / "data", edits)
        (tmp_path / "small.py").write_text(config.pretty_text, "utf-8")
        return str(tmp_path / "small.py")

    return write


@pytest.mark.parametrize("folder", USUAL)
def test_a_usual_detector_trains_and_tests(folder, small, tmp_path, capsys, monkeypatch):
    first = {}

    def keep(hook, runner, batch_idx, data_batch):
        first.setdefault("weight", runner.model.state_dict()[USUAL[folder]].cpu().clone())
        hook._before_iter(runner, batch_idx, data_batch, "train")

    monkeypatch.setattr(IterTimerHook, "before_train_iter", keep)
    # A warm-up's first step hardly moves a weight, but YOLOX diverges without one.
    edits = {} if folder == "yolox" else {"param_scheduler": []}
    config, out = small(folder, **edits), tmp_path / "predictions.pkl"
    train_tool.main([config])
    assert re.search(r"Epoch\(val\).* coco/bbox_mAP: ", capsys.readouterr().out)
    checkpoint = read_checkpoint(tmp_path / "work" / "epoch_1.pth")
    weights = checkpoint["state_dict"]
    trained = checkpoint.get("ema_state_dict", {}).get(f"module.{USUAL[folder]}")
    assert not torch.equal(weights[USUAL[folder]] if trained is None else trained, first["weight"])
    assert all(weight.isfinite().all() for weight in weights.values())

    test_tool.main([config, str(tmp_path / "work"), "--out", str(out)])
    kinds = re.findall(r" coco/(\w+)_mAP: ", capsys.readouterr().out)
    assert kinds == (["bbox", "segm"] if folder == "mask_rcnn" else ["bbox"])
    for sample in pickle.loads(out.read_bytes()):
        boxes = sample["pred_instances"]["bboxes"]
        assert len(boxes) and boxes.isfinite().all()


def refusal(config, capsys, monkeypatch):
    monkeypatch.setattr(IterTimerHook, "before_train", lambda *_: pytest.fail("Training began."))
    with pytest.raises(SystemExit):
        train_tool.main([config])
    return capsys.readouterr().err


@on_lite
@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("carafe", r"model\.neck\.\S+ \(CARAFEPack\) cannot run.*'carafe_forward'"),
        ("pisa", r"model\.roi_head \(ScoreHLRSampler\) cannot run.*'nms_match'"),
        ("guided_anchoring", r"\(MaskedConv2d\) cannot run.*'masked_im2col_forward'"),
    ],
)
def test_a_missing_op_stops_a_stock_config_before_its_first_step(
    folder, cause, small, capsys, monkeypatch
):
    assert re.search(cause, refusal(small(folder), capsys, monkeypatch))


@on_lite
def test_a_missing_op_that_only_a_users_prediction_calls_stops_the_start(
    small, capsys, monkeypatch
):
    monkeypatch.setattr(RetinaNet, "predict", lambda *_: bbox_overlaps(*torch.rand(2, 3, 4)))
    said = refusal(small("retinanet"), capsys, monkeypatch)
    assert "The first validation would stop. The compiled op 'bbox_overlaps'" in said


@on_lite
def test_an_op_of_prediction_does_not_stop_a_run_that_never_validates(small, tmp_path):
    train_tool.main([small("guided_anchoring", train_cfg={"val_begin": 2})])
    assert (tmp_path / "work" / "epoch_1.pth").exists()


@on_lite
def test_the_checks_of_our_own_configs_find_a_missing_op_with_no_trial(small, capsys, monkeypatch):
    checks = {"type": "mmdino.ChecksHook", "trial": False}
    config = small("guided_anchoring", default_hooks={"checks": checks})
    assert "(MaskedConv2d) cannot run" in refusal(config, capsys, monkeypatch)


def test_the_sweep_records_how_far_each_folder_came(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")  # which the sweep sets, and this then puts back
    monkeypatch.setitem(load("choices").EDITS, "fsaf", {"model.neck.type": "Absent"})
    out = tmp_path / "results.json"
    for folder in ("rpn", "fsaf"):
        load("sweep").main([folder, "--out", str(out)])
    results = json.loads(out.read_bytes())
    assert results["rpn"]["reached"] == ["started", "trained", "predicted"]
    assert "Absent" in results["fsaf"]["cause"] and not results["fsaf"]["reached"]


@pytest.mark.skipif(FORKED_DINO, reason="the fork has more of them")
def test_the_docs_place_every_folder_once(load):
    page = (ROOT / "docs/other-models.md").read_text("utf-8").split("## The model zoo")[1]
    rows = [line.split("|")[1] for line in page.splitlines() if line.startswith("| `")]
    assert sorted(re.findall(r"`(.+?)`", "".join(rows))) == load("choices").folders()
