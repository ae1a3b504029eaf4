import pytest
import torch
from mmengine.config import Config

from mmdino.zoo import CONFIGS, stock_twin
from tests.support import STOCK_CONFIGS, build

OURS = sorted(path.relative_to(CONFIGS) for path in CONFIGS.glob("[!_]*/*.py"))
STOCK_DINOS = sorted(STOCK_CONFIGS.glob("*/dino-[45]scale*.py"))


def layout(model):
    return {name: tensor.shape for name, tensor in model.state_dict().items()}


def build_empty(model, kind=None):
    # Swin reads numbers back from a tensor while it is built, which meta tensors cannot do.
    if model.backbone.type == "SwinTransformer":
        model.backbone.depths = [1, 1, 1, 1]
        return build(model, kind)
    with torch.device("meta"):
        return build(model, kind)


@pytest.mark.parametrize("name", OURS, ids=str)
def test_every_config_builds(name):
    model = build_empty(Config.fromfile(CONFIGS / name).model)
    assert type(model).__module__.startswith("mmdino.")


@pytest.mark.parametrize("path", STOCK_DINOS, ids=lambda path: path.stem)
def test_every_stock_dino_config_becomes_ours_by_its_type(path):
    model = Config.fromfile(path).model
    assert layout(build_empty(model, "mmdino.DINO")) == layout(build_empty(model))


@pytest.mark.parametrize(
    "name",
    [name for name in OURS if (STOCK_CONFIGS / name).exists() and "dino" in name.parts],
    ids=str,
)
def test_a_config_with_mmdets_name_has_mmdets_recipe(name):
    ours, stock = (Config.fromfile(root / name) for root in (CONFIGS, STOCK_CONFIGS))
    stock.test_evaluator.type = f"mmdino.{stock.test_evaluator.type}"
    stock.train_dataloader.dataset.type = stock.test_dataloader.dataset.type = "mmdino.CocoDataset"
    for loader in (stock.train_dataloader, stock.test_dataloader):
        loader.dataset.pipeline[0].type = "mmdino.LoadImage"
    for key in ("train_dataloader", "test_dataloader", "test_evaluator", "train_cfg", "env_cfg"):
        assert ours[key] == stock[key], key
    assert ours.param_scheduler[0].milestones == stock.param_scheduler[0].milestones
    assert layout(build_empty(ours.model)) == layout(build_empty(stock.model))
    for config in (ours, stock):
        config.model.type = "mmdino.DINO"
        config.model = stock_twin(config.model)
        del config.model.type, config.model.backbone, config.optim_wrapper.optimizer.type
    assert ours.model == stock.model
    assert ours.optim_wrapper == stock.optim_wrapper


def test_the_fast_recipe_changes_nothing_that_inference_reads():
    fast, improved = (
        Config.fromfile(CONFIGS / f"dino/dino-4scale_r50_{name}_8xb2-12e_coco.py").model
        for name in ("fast", "improved")
    )
    assert layout(build_empty(fast)) == layout(build_empty(stock_twin(improved)))
    for model in (fast, improved):
        del model.train_cfg, model.bbox_head.loss_cls
    assert fast == improved


@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("dino_r50", (47_702_412, 8, 20, 0.0)),
        ("dino_small", (13_106_448, 4, 10000, -0.5)),
        ("dino_r50_fast", (47_702_412, 8, 10000, -0.5)),
        ("dino_small_fast", (13_205_520, 8, 10000, -0.5)),
    ],
)
def test_the_networks_that_stored_configs_inherit_never_change(name, network):
    """`mmdino init` has written each as a `_base_`, so a new network needs a new file."""
    model = Config.fromfile(CONFIGS / f"finetune/{name}.py").model
    built, encoding = build_empty(model), model.positional_encoding
    heads = built.encoder.layers[0].self_attn.num_heads
    size = sum(parameter.numel() for parameter in built.parameters())
    assert (size, heads, encoding.temperature, encoding.offset) == network
