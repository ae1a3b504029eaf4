"""The COCO configs of the real-time models against the authors' tables."""

import re

import mmengine
import pytest

from mmdino import zoo

# The batch, the rate and the backbone's, and the epochs at which the stages end.
PUBLISHED = {
    "dfine/dfine-n_4xb32-160e": (128, 8e-4, 4e-4, {"strong": 148}),
    "dfine/dfine-x_4xb8-80e": (32, 2.5e-4, 2.5e-6, {"strong": 72, "multi_scale": 72}),
    "rtdetr/rtdetr-r50_4xb4-72e": (16, 1e-4, 1e-5, {"strong": 72, "multi_scale": 72}),
    "rtdetr/rtdetrv2-r18_4xb4-120e": (16, 1e-4, 1e-4, {"strong": 117}),
    "deim/deim-dfine-m_4xb8-102e": (32, 4e-4, 4e-5, {"dense": 49, "strong": 90, "multi_scale": 90}),
    "deim/deim-rtdetrv2-r18_4xb4-120e": (16, 2e-4, 2e-4, {"dense": 64, "strong": 117}),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_rates_and_stages_are_the_published_ones(name):
    config, (batch, rate, backbones, ends) = zoo.load(f"{name}_coco.py"), PUBLISHED[name]
    assert 4 * config.train_dataloader.batch_size == config.auto_scale_lr.base_batch_size == batch
    wrapper, epochs = config.optim_wrapper, config.train_cfg.max_epochs
    assert wrapper.optimizer.lr == rate
    assert rate * wrapper.paramwise_cfg.backbone.lr_mult == pytest.approx(backbones)
    spans = config.default_hooks.stages.spans.items()
    assert {stage: round(span[1] * epochs) for stage, span in spans if span} == ends


@pytest.mark.parametrize("folder", ["dfine", "rtdetr", "deim"])
def test_the_index_and_the_readme_list_every_config_alike(folder):
    readme = (zoo.CONFIGS / folder / "README.md").read_text("utf-8")
    listed = {name: float(ap) for name, ap in re.findall(r"\((\S+)\.py\) \| ([\d.]+) ", readme)}
    models = mmengine.load(zoo.CONFIGS / folder / "metafile.yml")["Models"]
    assert {model["Name"]: model["Results"][0]["Metrics"]["box AP"] for model in models} == listed
    assert listed.keys() == {path.stem for path in (zoo.CONFIGS / folder).glob("*.py")}
