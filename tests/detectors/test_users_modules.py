"""A replaced, hooked, pruned or parametrised module runs as it does in stock mmdet."""

from functools import partial

import pytest
import torch
from mmdet.models.layers import NormedLinear
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrize, prune

from mmdino.models.heads import DINOHead
from mmdino.models.layers import stack
from mmdino.models.layers.feed_forward import MLP
from tests.support import (
    CLASSES,
    assert_same_detections,
    assert_same_training,
    build,
    make_batch,
    narrow_dino,
    scramble,
    small_dense,
    small_dino,
)

SHORT = {"encoder__num_layers": 1, "decoder__num_layers": 2}
CONFIGS = {
    "DINO": partial(small_dino, **SHORT),
    "DETR": partial(small_dense, "detr", **SHORT),
    "DABDETR": partial(small_dense, "dab", **SHORT),
}


def assert_same_as_stock(kind, change, after_loading=False):
    stock, ours = build(CONFIGS[kind]()), build(CONFIGS[kind](), f"mmdino.{kind}")
    for model in () if after_loading else (stock, ours):
        change(model)
    ours.load_state_dict(scramble(stock).state_dict())
    for model in (stock, ours) if after_loading else ():
        change(model)
    # One activation within rounding of a kink can move a gradient by 2e-3.
    assert_same_training(stock, ours, tolerance=5e-3)
    assert_same_detections(stock, ours)


class AcrossQueries(nn.Module):
    """Its result for one query depends on all others of the image, so it must see them all."""

    def forward(self, x):
        return x + x.mean(1, keepdim=True).tanh()


def normed_classes(model):
    for index in range(3):
        model.bbox_head.cls_branches[index] = NormedLinear(256, CLASSES)


def normed_boxes(model):
    for branch in model.bbox_head.reg_branches:
        branch.insert(1, nn.LayerNorm(256))


def unlike_branches(model):
    model.bbox_head.cls_branches[0] = nn.Linear(256, CLASSES, bias=False)
    model.bbox_head.reg_branches[1] = nn.Sequential(nn.Linear(256, 9), nn.ReLU(), nn.Linear(9, 4))


def across_queries(model):
    for branch in model.bbox_head.reg_branches:
        branch.insert(0, AcrossQueries())
    model.decoder.norm = nn.Sequential(AcrossQueries(), model.decoder.norm)
    model.memory_trans_norm = nn.Sequential(AcrossQueries(), model.memory_trans_norm)
    model.decoder.layers[0].ffn.layers[0].append(AcrossQueries())


def other_attention(model):
    model.decoder.layers[0].self_attn.attn = nn.MultiheadAttention(256, 2, add_bias_kv=True)


@pytest.mark.parametrize(
    "change", [normed_classes, normed_boxes, unlike_branches, across_queries, other_attention]
)
def test_replaced_modules_run(change):
    assert_same_as_stock("DINO", change)


def weighted_modules(model):
    """Those that stock calls. It only reads its tables, and torch an attention's projection."""
    for name, module in model.named_modules():
        has_weights = any(True for _ in module.parameters(recurse=False))
        is_called = not isinstance(module, nn.Embedding) and not name.endswith(".attn.out_proj")
        if name and has_weights and is_called:
            yield module


def hook_all(model):
    def scale(module, inputs, output):
        return (1.1 * output[0], None) if isinstance(output, tuple) else 1.1 * output

    head = model.bbox_head
    for module in (*weighted_modules(model), head.loss_cls, head.loss_bbox, head.loss_iou):
        module.register_forward_hook(scale)


def prune_all(model):
    for module in weighted_modules(model):
        name = "in_proj_weight" if isinstance(module, nn.MultiheadAttention) else "weight"
        prune.l1_unstructured(module, name, 0.3)
        with torch.no_grad():  # as a step would: the pruned copy is now stale until the next call
            getattr(module, f"{name}_orig").mul_(0.9)


def parametrise_all(model):
    for module in list(weighted_modules(model)):
        name = "in_proj_weight" if isinstance(module, nn.MultiheadAttention) else "weight"
        parametrize.register_parametrization(module, name, nn.Tanh())


@pytest.mark.parametrize(
    ("kind", "change"),
    [*((kind, hook_all) for kind in CONFIGS), ("DINO", prune_all), ("DINO", parametrise_all)],
)
def test_changes_to_every_module_take_effect(kind, change):
    assert_same_as_stock(kind, change, after_loading=True)


@pytest.mark.parametrize(
    "config",
    [
        narrow_dino(bbox_head__loss_cls={"_delete_": True, "type": "mmdino.AlignLoss"}),
        narrow_dino(query_selection="static"),
        small_dense("dab", type="mmdino.DNDETR", dn_cfg={}, num_patterns=2, **SHORT),
        small_dense("detr", type="mmdino.DETR", **SHORT),
    ],
    ids=["DINO", "static DINO", "DN-DETR", "DETR"],
)
def test_a_global_hook_sees_every_module_and_changes_no_loss(config):
    model, seen, losses = scramble(build(config)), set(), []
    for watched in (False, True):
        torch.manual_seed(0)
        with register_module_forward_hook(lambda module, *_: seen.add(module)) as hook:
            if not watched:
                hook.remove()
            losses.append(model.loss(*make_batch()))
    torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-5)
    unseen = [name for name, module in model.named_modules() if module not in seen]
    lists = [name for name, module in model.named_modules() if isinstance(module, nn.ModuleList)]
    assert all(
        n in ("", "data_preprocessor", *lists) or n.endswith("attn.out_proj") for n in unseen
    )


def test_a_head_that_classifies_in_its_own_way_sees_every_cell():
    class Head(DINOHead):
        def classify(self, branch, hidden):
            shapes.append(hidden.shape)
            return super().classify(branch, hidden)

    shapes = []
    build(narrow_dino(bbox_head__type=Head)).loss(*make_batch(sizes=[(64, 64)], counts=[1]))
    assert shapes == [(1, 64 + 16 + 4 + 1, 32)]


def test_a_hooked_feed_forward_is_not_run_in_pieces(monkeypatch):
    monkeypatch.setattr(stack, "PIECE", 48 * 37)
    model, calls = build(narrow_dino()), []
    model.encoder.layers[0].norms[1].register_forward_hook(lambda *_: calls.append(None))
    model.loss(*make_batch())
    assert len(calls) == 1


def test_a_hooks_view_of_an_output_is_not_overwritten():
    mlp, outputs, x = MLP(4, 8, 2), [], torch.randn(3, 4, requires_grad=True)
    mlp.layers[0].register_forward_hook(lambda _, inputs, output: outputs.append(output))
    mlp.layers[0].register_full_backward_hook(lambda *_: None)
    mlp(x).sum().backward()
    torch.testing.assert_close(outputs[0], nn.functional.linear(x, *mlp.layers[0].parameters()))


def test_a_neck_that_views_its_maps_gets_stocks_layout():
    model = build(narrow_dino())
    model.neck.register_forward_pre_hook(lambda _, inputs: inputs[0][0].view(3, -1).sum() and None)
    assert all(loss.isfinite() for loss in model.loss(*make_batch()).values())


def test_a_users_cost_reads_any_field_of_its_sample():
    def cost(pred_instances, gt_instances, img_meta):
        seen.append((gt_instances.areas.tolist(), img_meta["scale_factor"]))
        return torch.zeros(len(pred_instances), len(gt_instances))

    model, (images, samples), seen = build(narrow_dino()), make_batch(counts=(2, 0, 0)), []
    model.bbox_head.assigner.match_costs.append(cost)
    samples[0].gt_instances.areas = torch.tensor([7, 9])
    model.loss(images, samples)
    assert seen == [([7, 9], (0.5, 0.4))] * 3


def test_a_pruned_table_trains_for_more_than_a_step():
    model = build(narrow_dino())
    prune.l1_unstructured(model.query_embedding, "weight", 0.5)
    for _ in range(2):
        model.parse_losses(model.loss(*make_batch()))[0].backward()
    table = model.query_embedding
    assert torch.equal(table.weight_orig.grad != 0, table.weight_mask.bool())
