"""Every part can be replaced from a config."""

import inspect
import pydoc
from dataclasses import replace

import pytest
import torch
from mmdet import registry as stock_registry
from mmdet.models.layers import DeformableDetrTransformerDecoderLayer
from torch import nn

from mmdino import Detector, denoising, registry
from mmdino.errors import InputError
from mmdino.models import detectors, heads, layers, losses, matching
from mmdino.records import Pairs
from tests.support import (
    build,
    edited,
    make_batch,
    scramble,
    small_conditional,
    small_deformable,
    small_dense,
    small_dino,
)

CONFIGS = {
    "DINO": small_dino,
    "DETR": lambda: small_dense("detr"),
    "DNDETR": lambda: small_dense("dab", dn_cfg={}),
    "DeformableDETR": lambda: small_deformable(as_two_stage=True, with_box_refine=True),
    "ConditionalDETR": small_conditional,
}
ENCODER, DECODER, CRITERION = "encoder.layer_cfg", "decoder.layer_cfg", "train_cfg.criterion"
SLOTS = [
    ("DINO", "encoder", layers.DeformableEncoder),
    ("DINO", ENCODER, layers.DeformableEncoderLayer),
    ("DINO", f"{ENCODER}.self_attn_cfg", layers.DeformableAttention),
    ("DINO", f"{ENCODER}.ffn_cfg", layers.FeedForward),
    ("DINO", "decoder", layers.DINODecoder),
    ("DINO", DECODER, layers.DeformableDecoderLayer),
    ("DINO", f"{DECODER}.self_attn_cfg", layers.DenseAttention),
    ("DINO", f"{DECODER}.cross_attn_cfg", layers.DeformableAttention),
    ("DINO", "decoder.refinement", layers.Refinement),
    ("DINO", "positional_encoding", layers.SinePositionalEncoding),
    ("DINO", "query_selection", layers.TopKSelection),
    ("DINO", "dn_cfg", denoising.CdnQueryGenerator),
    ("DINO", "bbox_head", heads.DINOHead),
    ("DINO", CRITERION, losses.SetCriterion),
    ("DINO", f"{CRITERION}.matching", matching.LayerwiseMatching),
    ("DINO", "train_cfg.assigner", matching.HungarianAssigner),
    ("DETR", "encoder", layers.DenseEncoder),
    ("DETR", ENCODER, layers.DenseEncoderLayer),
    ("DETR", "decoder", layers.DenseDecoder),
    ("DETR", DECODER, layers.DenseDecoderLayer),
    ("DNDETR", "decoder", layers.DABDecoder),
    ("DNDETR", f"{DECODER}.self_attn_cfg", layers.ConditionalSelfAttention),
    ("DNDETR", f"{DECODER}.cross_attn_cfg", layers.ConditionalCrossAttention),
    ("DNDETR", "dn_cfg", denoising.DnQueryGenerator),
    ("DeformableDETR", "query_selection", layers.TopKSelection),
    ("DeformableDETR", "decoder", layers.DeformableDecoder),
    ("ConditionalDETR", DECODER, layers.ConditionalDecoderLayer),
]


def ours(name="DINO", **edits):
    edits = {key.replace("__", "."): value for key, value in edits.items()}
    return scramble(build(edited(CONFIGS[name](), edits), f"mmdino.{name}"))


def trained(model):
    torch.manual_seed(1)
    found = model.train().loss(*make_batch())
    model.parse_losses(found)[0].backward()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)
    return found


@pytest.mark.parametrize(("name", "slot", "base"), SLOTS, ids=lambda x: getattr(x, "__name__", x))
def test_a_registered_subclass_gets_its_option_and_runs(name, slot, base, monkeypatch):
    calls, is_module = [], issubclass(base, nn.Module)
    method = "forward" if is_module else "match" if "assigner" in slot else "__call__"

    def init(self, *args, mine=None, **options):
        base.__init__(self, *args, **options)
        self.mine = mine

    def run(self, *args, **options):
        calls.append(self.mine)
        return getattr(base, method)(self, *args, **options)

    # Half of them go in mmdet's registry, and half in ours.
    home = (registry, stock_registry)[len(slot) % 2]
    table = (home.MODELS if is_module else home.TASK_UTILS).module_dict
    monkeypatch.setitem(table, "Mine", type("Mine", (base,), {"__init__": init, method: run}))
    model, plain = ours(name, **{slot: {"type": "Mine", "mine": 7}}), ours(name)
    model.load_state_dict(plain.state_dict())
    torch.testing.assert_close(trained(model), trained(plain), rtol=1e-4, atol=1e-5)
    assert set(calls) == {7}


class ConvolutionalEncoder(nn.Module):
    reads_positions = False

    def __init__(self, embed_dims, kernel_size):
        super().__init__()
        self.conv = nn.Conv2d(embed_dims, embed_dims, kernel_size, padding="same")

    def forward(self, pyramid):
        return pyramid.with_maps([self.conv(level) for level in pyramid.to_maps()])


@pytest.mark.parametrize("name", ["DINO", "DETR"])
def test_an_encoder_may_work_on_maps(name):
    model = ours(name, encoder={"_delete_": True, "type": ConvolutionalEncoder, "kernel_size": 3})
    trained(model)
    assert "level_embed" not in model.state_dict()
    images, _ = make_batch(sizes=[(64, 96)], counts=[1])
    maps = model.select_levels(model.extract_feat(images))
    memory = model.encode(layers.Pyramid.flatten(maps, (64, 96), [(64, 96)]))
    torch.testing.assert_close(memory.to_maps(), [model.encoder.conv(level) for level in maps])


def test_a_dense_encoder_serves_dino_and_points_may_differ_by_level():
    dense = {"_delete_": True, "type": "mmdino.DenseEncoder", "num_layers": 1}
    model = ours(encoder=dense, **{f"{DECODER}.cross_attn_cfg.num_points": [3, 6, 3, 1]})
    trained(model)
    assert model.decoder.layers[0].cross_attn.attention_weights.out_features == 8 * 13


@torch.no_grad()
def test_the_head_moves_its_boxes_as_the_refinement_does():
    class Still(layers.Refinement):
        def forward(self, anchors, deltas, logit_eps):
            return anchors

    _, boxes = ours(decoder__refinement={"type": Still}).eval()(*make_batch())
    assert torch.equal(boxes[0], boxes[-1])


def test_extra_tensors_go_from_the_queries_to_a_loss_term():
    seen = {}

    class WithIds(detectors.DINO):
        def make_queries(self, memory, scored):
            queries, proposals = super().make_queries(memory, scored)
            ids = torch.arange(1.0, 31).expand(memory.images, -1)[..., None]
            return replace(queries, extras={"ids": ids}), proposals

    class Decoder(layers.DINODecoder):
        def forward(self, queries, *args):
            decoded = super().forward(queries, *args)
            ids = queries.extras["ids"].expand(len(decoded.hidden), -1, -1, -1)
            return decoded._replace(extras={"ids": ids})

    class Term(losses.LossTerm):
        name = "loss_ids"

        def forward(self, given):
            if "ids" not in given.extras:
                return None
            seen[given.noised] = given.of_pairs(given.extras["ids"])[..., 0], given.rows
            return seen[given.noised][0].sum(1)

    edits = {"decoder.type": Decoder, f"{CRITERION}.extra_terms": [{"type": Term}]}
    found = trained(build(edited(small_dino(), edits), WithIds))
    assert {"loss_ids", "d0.dn_loss_ids", "enc_loss_cls"} <= found.keys()
    assert "enc_loss_ids" not in found and not seen[True][0].any()
    assert torch.equal(seen[False][0], (seen[False][1] % 30 + 1).float())


def test_a_policy_can_give_a_term_another_pairing():
    class FirstQueries(matching.LayerwiseMatching):
        def __call__(self, *args):
            for stage in super().__call__(*args):
                images, _, boxes = stage.pairings["own"]
                yield stage._replace(
                    pairings={**stage.pairings, "first": Pairs(images, boxes, boxes)}
                )

    class Boxes(losses.BoxTerm):
        pairing = "first"

    terms = [{"type": "mmdino.ClassTerm"}, {"type": Boxes}]
    model = ours(train_cfg__criterion={"terms": terms, "matching": {"type": FirstQueries}}).eval()
    images, samples = make_batch(sizes=[(100, 100)], counts=[1])
    found, (_, boxes) = model.loss(images, samples), model(images, samples)
    (x1, y1, x2, y2), first = samples[0].gt_instances.bboxes[0] / 100, boxes[-1, 0, 0]
    wanted = torch.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1])
    assert found["loss_bbox"].item() == pytest.approx(5 * (first - wanted).abs().sum().item(), 1e-4)
    assert "loss_iou" not in found
    with pytest.raises(InputError, match="needs the pairing 'first'"):
        ours(train_cfg__criterion={"terms": terms}).loss(images, samples)


def test_a_loss_or_an_assigner_that_is_replaced_later_runs():
    model = ours().eval()
    before = model.loss(*make_batch())["loss_bbox"]
    model.bbox_head.loss_bbox = build({"type": "L1Loss", "loss_weight": 10.0})
    torch.testing.assert_close(model.loss(*make_batch())["loss_bbox"], 2 * before)
    model.bbox_head.assigner = matching.HungarianAssigner({"type": "FocalLossCost"})
    assert model.loss(*make_batch())["loss_bbox"] > 2.1 * before


class Unnamed(losses.LossTerm):
    name = "aspect"


class Summed(losses.LossTerm):
    name = "loss_sum"

    def forward(self, given):
        return given.boxes.sum()


class Forgetful(layers.Refinement):
    def __init__(self):
        super().__init__()


class Reversing(nn.Module):
    reads_positions = False

    def forward(self, pyramid):
        return pyramid.with_maps(pyramid.to_maps()[::-1])


REVERSING = {"encoder": {"_delete_": True, "type": Reversing}}
LATE = type("Late", (layers.DeformableDecoderLayer,), {"_init_layers": lambda _: None})


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"decoder.refinement": {"type": Forgetful}}, "would lose .*look_forward='twice'"),
        ({f"{DECODER}.type": LATE}, "_init_layers is never called"),
        ({"encoder.type": Reversing}, "takes no .*num_layers.*_delete_"),
        (REVERSING, "with_maps needs maps of"),
        (REVERSING | {"positional_encoding.type": "mmdino.SinePositionalEncoding"}, "never run"),
        ({f"{DECODER}.type": "DeformableDecoderLayr"}, "Did you mean 'DeformableDecoderLayer'"),
        ({f"{DECODER}.type": "Unheard"}, r"layer_cfg\.type is 'Unheard'.*custom_imports"),
        ({f"{DECODER}.type": "mmdino.DenseDecoderLayer"}, "must be 'DeformableDecoderLayer'"),
        ({f"{DECODER}.type": type("X", (DeformableDetrTransformerDecoderLayer,), {})}, "'X', but"),
        ({f"{DECODER}.self_atn_cfg": {}}, "Did you mean 'self_attn_cfg'"),
        ({f"{DECODER}.ffn": {}}, "Did you mean 'ffn_cfg'"),
        ({f"{DECODER}.norm_cfg": {"type": "BN"}}, r"norm_cfg\.type is 'BN'"),
        ({f"{DECODER}.cross_attn_cfg.num_points": [4, 4]}, "one for each of the 4 levels"),
        ({f"{DECODER}.cross_attn_cfg.num_points": [4, 4, 0, 4]}, "each item a whole number"),
        ({"decoder.refinement": {"eps": 1}}, r"model\.decoder\.refinement has no option 'eps'"),
        ({"query_selection": {"mode": "static"}}, "mode is 'static'"),
        ({"train_cfg.criteria": {}}, "Did you mean 'criterion'"),
        ({f"{CRITERION}.extra_terms": {"type": Summed}}, "must be a list of dicts"),
        ({f"{CRITERION}.extra_terms": [{"type": Unnamed}]}, "start with 'loss_'"),
        ({f"{CRITERION}.extra_terms": [{"type": "mmdino.BoxTerm"}]}, "names differ"),
        ({f"{CRITERION}.extra_terms": [{"type": Summed}]}, "one value for each of 4 layers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_part_that_cannot_work_is_refused_by_its_key(edits, message):
    with pytest.raises(InputError, match=message):
        ours(**edits).loss(*make_batch())


def test_a_users_own_detector_gets_the_safeguards_and_detects(run, export, monkeypatch):
    monkeypatch.setitem(
        stock_registry.MODELS.module_dict, "Mine", type("Mine", (detectors.DINO,), {})
    )
    stock_like = {"model__type": "Mine", "default_hooks": {"_delete_": True}}
    assert "num_classes is 7" in run.refusal(model__bbox_head__num_classes=7, **stock_like)
    run.train(**stock_like)
    assert type(Detector(run.work_dir).model).__name__ == "Mine"


def test_help_lists_every_argument_of_each_registered_class():
    assert "num_queries: Q" in pydoc.render_doc(detectors.DINO)
    for table in (registry.MODELS, registry.TASK_UTILS):
        table.import_from_location()
        for kind in table.module_dict.values():
            if kind.__module__.startswith("mmdino.") and "__init__" in vars(kind):
                own = inspect.signature(kind).parameters.values()
                named = [p.name for p in own if p.kind is not p.VAR_KEYWORD]
                assert [name for name in named if f"{name}:" not in kind.__doc__] == [], kind


def test_a_nested_parts_init_weights_runs():
    class Constant(layers.FeedForward):
        def init_weights(self):
            nn.init.constant_(self.layers[1].bias, 0.125)

    model = ours(**{f"{DECODER}.ffn_cfg.type": Constant, "backbone.init_cfg": None})
    model.init_weights()
    assert all((layer.ffn.layers[1].bias == 0.125).all() for layer in model.decoder.layers)
