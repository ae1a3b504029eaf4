import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.registry import METRICS, TRANSFORMS
from mmengine.config import Config
from mmengine.evaluator import BaseMetric
from mmengine.runner import Runner
from PIL import Image

from mmdino.engine import ChecksHook
from mmdino.errors import InputError
from tests.exports import NAMES
from tests.runs import listing
from tests.support import small_dino


@METRICS.register_module(force=True)
class Tally(BaseMetric):
    default_prefix = "tally"

    def __init__(self, out_file=None, fault=None):
        super().__init__()
        self.out_file, self.fault, self.seen = out_file, fault, []

    def process(self, data_batch, data_samples):
        self.seen += [sample["img_id"] for sample in data_samples]
        self.results += [sample["img_id"] for sample in data_samples]

    def compute_metrics(self, results):
        print("Tallying")
        if self.out_file:
            Path(self.out_file).write_text(str(results))
        if self.fault == "typo":
            return self.reslts
        assert self.fault != "needs all" or len(results) == 4
        return {"images": len(self.seen)}


@TRANSFORMS.register_module(force=True)
class Draw:
    def __call__(self, results):
        random.random(), np.random.rand(), torch.rand(1)
        return results


def pipeline(*names, **options):
    steps = [{"type": name, **options.get(name, {})} for name in ("mmdino.LoadImage", *names)]
    return {"val_dataloader__dataset__pipeline": steps}


def checked(run, **edits):
    runner = Runner.from_cfg(Config.fromfile(run.config(**edits)))
    hook = next(hook for hook in runner.hooks if isinstance(hook, ChecksHook))
    hook.check(runner, ["train", "val"])
    return runner


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        (
            pipeline("RandomFlip", "LoadProposals", RandomFlip={"prob": 0.5}),
            "val_dataloader, on .* KeyError: 'proposals'",
        ),
        (
            pipeline("PackDetInputs", PackDetInputs={"meta_keys": ["img_id"]}),
            r"model, on .*1\.jpg.*img_shape",
        ),
        (
            pipeline("PackDetInputs", PackDetInputs={"meta_keys": ["img_shape", "ori_shape"]}),
            "val_evaluator. KeyError: 'img_id'",
        ),
        ({"val_evaluator": {"type": "CocoMetric", "metric": "segm"}}, "segm is not in results"),
        (
            {"val_evaluator": {"_delete_": True, "type": "Tally", "fault": "typo"}},
            "Tally. AttributeError.*reslts",
        ),
        ({"val_evaluator": [{"type": "Tally"}] * 2}, "both give tally/images"),
        ({"default_hooks__checkpoint__save_best": "bbox_mAP"}, "Did you mean 'coco/bbox_mAP'"),
    ],
    ids=[
        "pipeline",
        "model",
        "process",
        "stock metric",
        "own metric",
        "one name twice",
        "save_best",
    ],
)
def test_what_would_stop_the_first_validation_stops_the_start(run, edits, cause):
    with pytest.raises(InputError, match=cause):
        checked(run, **edits)


def test_an_image_too_thin_for_the_pipeline_is_found_wherever_it_is(run, export):
    Image.new("RGB", (3000, 8)).save(export.images / "4.jpg")
    export.edit(lambda content: content["images"][3].update(width=3000, height=8))
    with pytest.raises(InputError, match=r"would stop in .*4\.jpg"):
        checked(run)


def test_a_metric_that_needs_every_image_is_not_refused(run):
    metric = {"_delete_": True, "type": "Tally", "fault": "needs all"}
    assert "tally/images: 4" in run.train(val_evaluator=metric)


def test_a_pipeline_with_no_resize_validates_at_a_scale_of_1(run):
    common = {
        "custom_hooks": [{"type": "mmdino.ValidationLossHook"}, {"type": "mmdino.ConvergenceHook"}]
    }
    same = pipeline("Resize", "PackDetInputs", Resize={"scale_factor": 1.0})
    logs = [run.train(**edits, **common) for edits in (pipeline("PackDetInputs"), same)]
    bare, resized = (
        re.search(r"coco/bbox_mAP: .* loss: \S+.*duplicates: \S+", log)[0] for log in logs
    )
    assert bare == resized


def test_the_trial_leaves_no_trace(run, export, logged, capsys):
    out = run.folder / "out"
    out.mkdir()
    stock = {
        "type": "CocoMetric",
        "ann_file": str(export.file),
        "outfile_prefix": str(out / "coco"),
    }
    swin = {"type": "SwinTransformer", "embed_dims": 8, "depths": [1, 1], "num_heads": [1, 1]}
    swin |= {"_delete_": True, "strides": [4, 2], "out_indices": [0, 1], "frozen_stages": 1}
    edits = pipeline("Draw", "PackDetInputs") | {
        "model__backbone": swin,
        "val_evaluator": [stock, {"type": "Tally", "out_file": str(out / "tally")}],
        "val_dataloader": {"num_workers": 1, "persistent_workers": True},
    }

    def state(trial):
        logged.clear()
        runner = checked(run, default_hooks__checks__trial=trial, **edits)
        coco, tally = runner.val_evaluator.metrics
        return {
            "random": (random.random(), np.random.rand(), torch.rand(1).item()),
            "modes": [module.training for module in runner.model.modules()],
            "frozen": [parameter.requires_grad for parameter in runner.model.parameters()],
            "metrics": (coco.results, coco.img_ids, coco.cat_ids, tally.results, tally.seen),
            "workers": runner.val_dataloader._iterator,
            "log": [level for level, text in logged if level != "DEBUG" and "kernel" not in text],
            "printed": "Tallying" in capsys.readouterr().out,
            "files": list(out.iterdir()),
        }

    assert state(trial=True) == state(trial=False)


def test_a_stock_model_trains_to_the_same_weights_with_the_trial_and_without(run):
    weights = []
    for trial in (True, False):
        edits = listing(NAMES, type="CocoDataset") | {"val_evaluator__type": "CocoMetric"}
        config = Config.fromfile(run.config(default_hooks__checks__trial=trial, **edits))
        config.model = small_dino(bbox_head__num_classes=3, backbone__norm_eval=False)
        weights.append(Runner.from_cfg(config).train().state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
