"""Small models and batches, and stock mmdet as their oracle."""

import copy
from pathlib import Path
from unittest import mock

import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.structures import InstanceData

from mmdino.zoo import STOCK_CONFIGS, load

ROOT = Path(__file__).resolve().parents[1]
CLASSES = 5


def shared(*parts):
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip(f"needs ../shared/{'/'.join(parts)}")
    return path


def edited(model, edits):
    config = Config({"model": copy.deepcopy(model)})
    config.merge_from_dict({f"model.{key}": value for key, value in edits.items()})
    return config.model


def small_dino(**edits):
    """mmdet's own DINO config, cut down. Write a dot in a key as two underscores."""
    model = Config.fromfile(STOCK_CONFIGS / "dino/dino-4scale_r50_8xb2-12e_coco.py").model
    small = {
        "num_queries": 30,
        "backbone": {"depth": 18, "base_channels": 8, "init_cfg": None},
        "neck.in_channels": [16, 32, 64],
        "encoder.num_layers": 2,
        "decoder.num_layers": 3,
        "encoder.layer_cfg.ffn_cfg.feedforward_channels": 48,
        "decoder.layer_cfg.ffn_cfg.feedforward_channels": 48,
        "bbox_head.num_classes": CLASSES,
        "dn_cfg.group_cfg.num_dn_queries": 12,
        "test_cfg.max_per_img": 20,
    }
    return edited(edited(model, small), {k.replace("__", "."): v for k, v in edits.items()})


def narrow_dino(**edits):
    """Ours alone, since stock's is always 256 wide. The neck's counts are left to follow."""
    width = {"embed_dims": 32}
    layer = {"self_attn_cfg": width | {"num_heads": 1}, "ffn_cfg": width}
    model = small_dino(
        type="mmdino.DINO",
        neck={"_delete_": True, "type": "ChannelMapper", "out_channels": 32, "kernel_size": 1},
        encoder={"num_layers": 1, "layer_cfg": layer},
        decoder={"num_layers": 2, "layer_cfg": layer | {"cross_attn_cfg": layer["self_attn_cfg"]}},
        positional_encoding__num_feats=16,
    )
    del model.encoder.layer_cfg.self_attn_cfg["num_levels"]
    del model.decoder.layer_cfg.cross_attn_cfg["num_levels"]
    return edited(model, {key.replace("__", "."): value for key, value in edits.items()})


def small_dense(kind, dropout=0.0, **edits):
    """The same of mmdet's DETR, DAB-DETR or Conditional DETR."""
    name = {
        "detr": "detr/detr_r50_8xb2-150e",
        "dab": "dab_detr/dab-detr_r50_8xb2-50e",
        "conditional": "conditional_detr/conditional-detr_r50_8xb2-50e",
    }[kind]
    model = Config.fromfile(STOCK_CONFIGS / f"{name}_coco.py").model
    small = {
        "num_queries": 30,
        "backbone": {"depth": 18, "base_channels": 8, "init_cfg": None},
        "neck.in_channels": [64],
        "bbox_head.num_classes": CLASSES,
        "test_cfg.max_per_img": 20,
    }
    for stack, layers in (("encoder", 2), ("decoder", 3)):
        small[f"{stack}.num_layers"] = layers
        small[f"{stack}.layer_cfg.ffn_cfg"] = {"feedforward_channels": 48, "ffn_drop": dropout}
        for attention in model[stack].layer_cfg.values():
            if "dropout" in attention:
                attention.dropout = dropout
    return edited(edited(model, small), {k.replace("__", "."): v for k, v in edits.items()})


def build(config, kind=None):
    config = copy.deepcopy(config)
    config["type"] = kind or config["type"]
    return MODELS.build(config)


@torch.no_grad()
def scramble(model):
    """Move every weight off its initial value.

    Zero layers would hide mistakes, and fresh sampling points lie exactly on cell centres, where
    the gradient jumps and rounding alone picks its side.
    """
    stored = model.state_dict()
    for name, tensor in {**dict(model.named_parameters()), **dict(model.named_buffers())}.items():
        if name == "level_embed":  # stock leaves it uninitialised until init_weights
            tensor.normal_()
        if name in stored and tensor.is_floating_point():
            spread = 0.3 / tensor[0].numel() ** 0.5 if tensor.dim() > 1 else 0.1
            tensor.add_(torch.randn_like(tensor) * spread)
    return model


def twins(config):
    """Stock mmdet's model and ours, from one config and with the same weights."""
    stock, ours = build(config), build(config, f"mmdino.{config['type']}")
    ours.load_state_dict(scramble(stock).state_dict(), strict=True)
    return stock, ours


def make_batch(sizes=((131, 150), (100, 163), (77, 90)), counts=(4, 0, 2), device="cpu", seed=0):
    generator = torch.Generator().manual_seed(seed)
    padded = tuple(map(max, zip(*sizes, strict=True)))
    images, samples = torch.zeros(len(sizes), 3, *padded), []
    for image, (h, w), count in zip(images, sizes, counts, strict=True):
        image[:, :h, :w] = torch.randn(3, h, w, generator=generator)
        low = torch.rand(count, 2, generator=generator) * 0.6
        high = low + 0.05 + 0.35 * torch.rand(count, 2, generator=generator)
        truth = InstanceData(
            bboxes=torch.cat([low, high], 1) * torch.tensor([w, h, w, h]),
            labels=torch.randint(CLASSES, (count,), generator=generator),
        )
        meta = {"img_shape": (h, w), "batch_input_shape": padded, "scale_factor": (0.5, 0.4)}
        samples.append(DetDataSample(gt_instances=truth, metainfo=meta).to(device))
    return images.to(device), samples


def stock_losses_and_noise(stock, images, samples):
    """Stock DINO's losses, and the noise that it drew, in the shape that our `draw` returns."""
    drawn, labels = [], []

    def recording(function):
        return lambda *args, **kwargs: drawn.append(function(*args, **kwargs)) or drawn[-1].clone()

    table = stock.dn_query_generator.label_embedding
    with (
        mock.patch("torch.rand_like", recording(torch.rand_like)),
        mock.patch("torch.randint_like", recording(torch.randint_like)),
        table.register_forward_pre_hook(lambda _, inputs: labels.append(inputs[0])),
    ):
        losses = stock.loss(images, samples)
    counts = [len(sample.gt_instances) for sample in samples]
    groups = stock.dn_query_generator.get_num_groups(max(counts))
    signs, fractions = (noise.view(groups, 2, sum(counts), 4) for noise in drawn[-2:])
    amounts = (fractions + torch.tensor([0, 1])[:, None, None]) * (2 * signs - 1)

    def by_image(noise):
        images = noise.movedim(2, 0).split(counts)
        return torch.nn.utils.rnn.pad_sequence(images, batch_first=True).movedim(1, 3)

    scale = stock.dn_query_generator.box_noise_scale
    return losses, (by_image(labels[0].view(groups, 2, sum(counts))), by_image(amounts) * scale)


def inject(ours, noise):
    ours.dn_query_generator.draw = lambda labels: tuple(part.to(labels.device) for part in noise)


def assert_same_losses(found, expected, rtol=1e-4):
    assert list(found) == list(expected)
    found, expected = ({k: v.detach().cpu().sum() for k, v in d.items()} for d in (found, expected))
    torch.testing.assert_close(found, expected, rtol=rtol, atol=1e-7)


def assert_same_gradients(ours, stock, tolerance=1e-3):
    expected = dict(stock.named_parameters())
    for name, parameter in ours.named_parameters():
        wanted = expected[name].grad
        if wanted is None:
            assert parameter.grad is None, name
        else:
            error = (parameter.grad.cpu() - wanted).norm()
            # The floor is for key biases, whose gradient softmax cancels to rounding noise.
            assert error <= tolerance * wanted.norm() + 1e-5, name


def assert_same_training(stock, ours, device="cpu", tolerance=1e-3, **batch):
    images, samples = make_batch(**batch)
    if hasattr(stock, "dn_query_generator"):
        expected, noise = stock_losses_and_noise(stock.train(), images, samples)
        inject(ours, noise)
    else:
        expected = stock.train().loss(images, samples)
    found = ours.train().to(device).loss(*make_batch(device=device, **batch))
    assert_same_losses(found, expected)
    stock.parse_losses(expected)[0].backward()
    ours.parse_losses(found)[0].backward()
    assert_same_gradients(ours, stock, tolerance)


@torch.no_grad()
def assert_same_detections(stock, ours, device="cpu", **batch):
    expected = stock.eval().predict(*make_batch(**batch))
    found = ours.eval().to(device).predict(*make_batch(device=device, **batch))
    for mine, theirs in zip(found, expected, strict=True):
        mine, theirs = mine.pred_instances.cpu(), theirs.pred_instances
        torch.testing.assert_close(mine.scores, theirs.scores, rtol=1e-4, atol=1e-6)
        # Near ties may swap places, so look for each detection among all of ours.
        rows = [torch.cat([x.bboxes, x.labels[:, None]], 1) for x in (theirs[:-1], mine)]
        assert torch.cdist(*rows, p=torch.inf).amin(1).max() < 0.01


def small_deformable(**edits):
    """mmdet's Deformable DETR config, cut down and with no dropout."""
    name = "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py"
    model, dino = Config.fromfile(STOCK_CONFIGS / name).model, small_dino()
    same = {key: dino[key] for key in ("num_queries", "backbone", "neck", "test_cfg")}
    for stack in ("encoder", "decoder"):
        same[stack] = {"num_layers": dino[stack].num_layers, "layer_cfg": dino[stack].layer_cfg}
    model = edited(model, same | {"bbox_head.num_classes": CLASSES})
    return edited(model, {key.replace("__", "."): value for key, value in edits.items()})


def small_realtime(name="dfine_n", **edits):
    """A published D-FINE or RT-DETR, with a narrow encoder and decoder and no pretrained file."""
    ffn = {"ffn_cfg": {"feedforward_channels": 48}}
    small = {
        "num_queries": 20,
        "backbone": {"init_cfg": None} | ({"base_channels": 8} if "rtdetr" in name else {}),
        "neck.out_channels": 32,
        "encoder": {"embed_dims": 32, "fusion_channels": 12, "layer_cfg": ffn},
        "decoder.layer_cfg": ffn,
        "bbox_head.num_classes": CLASSES,
        "dn_cfg.group_cfg.num_dn_queries": 12,
        "test_cfg.max_per_img": 20,
    }
    model = edited(load(f"_base_/{name}.py").model, small)
    return edited(model, {key.replace("__", "."): value for key, value in edits.items()})


def small_conditional(**edits):
    no_dropout = {
        f"decoder__layer_cfg__{kind}_attn_cfg__attn_drop": 0 for kind in ("self", "cross")
    }
    return small_dense("conditional", **no_dropout | edits)
