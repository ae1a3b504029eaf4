import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper

from mmdino.apis.benchmark import workload
from tests.support import ROOT, build

CONFIGS = sorted((ROOT / "projects" / "backbones").glob("*.py"))


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_each_trains_every_weight_and_detects(path):
    config = Config.fromfile(path)
    if "Timm" in config.model.backbone.type:
        pytest.importorskip("timm")
    model, batch = build(config.model).train(), ([(75, 101), (64, 90)], 3, 2)
    wrapper = build_optim_wrapper(model, config.optim_wrapper)
    model.parse_losses(
        model(**model.data_preprocessor(workload.make_batch(0, *batch)), mode="loss")
    )[0].backward()
    assert not [name for name, p in model.named_parameters() if p.requires_grad and p.grad is None]
    losses = [model.train_step(workload.make_batch(0, *batch), wrapper)["loss"] for _ in range(5)]
    assert min(losses[1:]) < losses[0]
    with torch.no_grad():
        assert len(model.eval().test_step(workload.make_batch(0, *batch))[0].pred_instances) == 100
