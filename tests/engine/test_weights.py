import sys
from unittest import mock

import pytest
import torch
from mmdet.datasets import CocoDataset

from mmdino import zoo
from mmdino.checkpoints import fitting
from mmdino.checkpoints.class_axes import class_axes
from mmdino.models.heads import DINOHead
from mmdino.registry import MODELS
from tests.exports import NAMES, each
from tests.runs import listing, tiny_config
from tests.support import build, edited, narrow_dino, scramble, small_dense

COCO = CocoDataset.METAINFO["classes"]
FROZEN = {"optim_wrapper__optimizer__lr": 0}
CLASS_ROWS = ("bbox_head.cls_branches.1.weight", "dn_query_generator.label_embedding.weight")


@pytest.fixture
def stored(export, tmp_path):
    def write(classes=NAMES, named=True, prefix="", **edits):
        edits = {key.replace("__", "."): value for key, value in edits.items()}
        model = edited(tiny_config(export).model, {"bbox_head.num_classes": len(classes), **edits})
        state = {prefix + k: v for k, v in scramble(zoo.build(model)).state_dict().items()}
        meta = {"dataset_meta": {"classes": classes}}
        torch.save({"state_dict": state, "meta": meta} if named else state, tmp_path / "stored.pth")
        return str(tmp_path / "stored.pth"), state

    return write


def test_fine_tuning_keeps_class_rows_by_name_and_query_rows(run, export, stored):
    export.edit(each("categories", name={"RBC": "dog", "WBC": "cell", "Platelets": "Person"}.get))
    path, before = stored(COCO, named=False, prefix="model.", num_queries=12)
    log = run.train(
        load_from=path, custom_hooks=[{"type": "EMAHook", "strict_load": True}], **FROZEN
    )
    after = run.checkpoint()["state_dict"]
    for name in CLASS_ROWS:
        torch.testing.assert_close(
            after[name][[0, 2]], before[f"model.{name}"][[COCO.index("dog"), 0]]
        )
        assert not torch.isclose(after[name][1], before[f"model.{name}"]).all(1).any()
    torch.testing.assert_close(
        after["query_embedding.weight"][:12], before["model.query_embedding.weight"]
    )
    torch.testing.assert_close(after["level_embed"], before["model.level_embed"])
    assert "Rows kept by name for 2 of 3 classes. Rows kept for 12 of 20 queries." in log
    assert "WARNING" not in log


def test_no_object_and_unknown_rows_stay_last():
    for kind, config in (("DETR", small_dense("detr")), ("DNDETR", small_dense("dab", dn_cfg={}))):
        before = scramble(build(config, f"mmdino.{kind}")).state_dict()
        own = build(edited(config, {"bbox_head.num_classes": 2}), f"mmdino.{kind}")
        after = fitting.fit(before, own.state_dict(), "abcde", "db", class_axes(own, None, 2)).state
        name = CLASS_ROWS[1] if kind == "DNDETR" else "bbox_head.fc_cls.weight"
        assert torch.equal(after[name], before[name][[3, 1, 5]])


def test_another_backbone_is_left_out_whole():
    before, own = (
        build(small_dense("detr", backbone__depth=depth), "mmdino.DETR").state_dict()
        for depth in (18, 34)
    )
    after = fitting.fit(before, own, None, "abcde", {}).state
    assert torch.equal(after["backbone.conv1.weight"], own["backbone.conv1.weight"])
    assert torch.equal(after["query_embedding.weight"], before["query_embedding.weight"])


def test_a_checkpoint_of_something_else_is_refused(run, tmp_path):
    torch.save({"blocks.0.weight": torch.ones(900, 90)}, tmp_path / "other.pth")
    assert "Almost nothing in" in run.refusal(load_from=str(tmp_path / "other.pth"))
    pretrained = {"_delete_": True, "type": "Pretrained", "checkpoint": str(tmp_path / "other.pth")}
    assert "has only 0 of the backbone's" in run.refusal(model__backbone__init_cfg=pretrained)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": COCO}, "Its 80 classes lack RBC, WBC, Platelets"),
        ({"num_queries": 12}, "It has 12 queries, and model.num_queries is 20"),
        ({"encoder__num_layers": 2}, "no place for its encoder.layers.1"),
        ({"decoder__num_layers": 1}, "nothing that fits bbox_head.cls_branches.2"),
    ],
)
def test_a_test_of_a_partly_random_model_is_refused(run, stored, options, message):
    assert message in run.refusal(testing=stored(**options)[0], **listing(NAMES))


def test_a_test_names_its_labels_as_the_checkpoint_does(run, stored, tmp_path):
    path, results = stored(NAMES[::-1])[0], []
    for edits in ({}, listing(NAMES), listing(NAMES) | {"default_hooks__weights__by_name": False}):
        run.test(path, test_evaluator__outfile_prefix=str(tmp_path / "found"), **edits)
        results.append((tmp_path / "found.bbox.json").read_text())
    assert results[0] == results[1] != results[2]


def test_resuming_needs_a_run_of_the_same_classes(run, stored):
    assert "not the state of a run" in run.refusal("--resume", stored()[0])
    run.train()
    assert "their order differ" in run.refusal("--resume", **listing(NAMES[::-1]))


class ScoreHead(DINOHead):
    """With four classes, its box layer has as many rows as its class layer."""

    def __init__(self, **options):
        super().__init__(**options)
        self.score_head = torch.nn.Linear(self.embed_dims, self.num_classes)
        self.box_head = torch.nn.Linear(self.embed_dims, 4)
        self.prototypes = torch.nn.Parameter(torch.randn(2, self.num_classes))
        self.pairs = torch.nn.Parameter(torch.randn(2 * self.num_classes))


@pytest.fixture
def score_head(monkeypatch):
    monkeypatch.setitem(MODELS.module_dict, "ScoreHead", ScoreHead)
    return "mmdino.ScoreHead"


def test_a_users_class_layer_is_kept_by_name(run, stored, score_head):
    path, before = stored(("cat", *NAMES[::-1]), bbox_head__type=score_head)
    run.train(load_from=path, model__bbox_head__type=score_head, **FROZEN)
    after = run.checkpoint()["state_dict"]
    for name in ("bbox_head.score_head.weight", "bbox_head.score_head.bias"):
        assert torch.equal(after[name], before[name][[3, 2, 1]])


def test_class_tensors_are_told_from_others_of_their_shape(score_head):
    config = narrow_dino(bbox_head={"type": score_head, "num_classes": 4})
    model, before = build(config), scramble(build(config)).state_dict()
    result = fitting.fit(before, model.state_dict(), "abcd", "dcba", class_axes(model, config, 4))
    old, new = (
        {k.removeprefix("bbox_head."): v for k, v in x.items()} for x in (before, result.state)
    )
    assert torch.equal(new["score_head.weight"], old["score_head.weight"].flip(0))
    assert torch.equal(new["prototypes"], old["prototypes"].flip(1))
    assert torch.equal(new["box_head.weight"], old["box_head.weight"])
    assert result.fresh == ["bbox_head.pairs"]


@pytest.fixture
def imagenet(stored, tmp_path):
    """The edits that give the backbone a pretrained file, the file, and its first convolution."""
    state = {k.removeprefix("backbone."): v for k, v in stored()[1].items() if "backbone." in k}
    torch.save(state, path := tmp_path / "imagenet.pth")
    init = {"_delete_": True, "type": "Pretrained", "checkpoint": str(path)}
    return {"model__backbone__init_cfg": init, **FROZEN}, path, state["conv1.weight"]


def test_a_backbone_that_the_checkpoint_holds_is_not_fetched(run, stored, imagenet):
    edits, file, _ = imagenet
    file.unlink()
    path, before = stored()
    run.train(load_from=path, **edits)
    run.train("--resume", train_cfg__max_epochs=2, load_from=path, **edits)
    after = run.checkpoint("epoch_2.pth")["state_dict"]
    assert torch.equal(after["backbone.conv1.weight"], before["backbone.conv1.weight"])


def test_a_backbone_is_fetched_if_the_checkpoints_is_another_network(run, stored, imagenet):
    edits, _, first = imagenet
    path, before = stored(backbone__depth=50)
    run.train(load_from=path, custom_hooks=[{"type": "EMAHook"}], **edits)
    after = run.checkpoint()["state_dict"]
    torch.testing.assert_close(after["backbone.conv1.weight"], first)
    torch.testing.assert_close(after["level_embed"], before["level_embed"])


def test_a_backbone_is_fetched_if_there_is_nothing_to_resume(run, imagenet):
    run.train("--resume", **imagenet[0])
    assert torch.equal(run.checkpoint()["state_dict"]["backbone.conv1.weight"], imagenet[2])


def test_timms_weights_are_not_fetched_either(run, stored, monkeypatch):
    def create_model(model_name, out_indices, pretrained, features_only):
        fetched.append(pretrained)
        network = build({"type": "ResNet", "depth": 18, "base_channels": 4, "out_indices": (2, 3)})
        network.pretrained_cfg = {"mean": (0.5,) * 3, "std": (0.5,) * 3}
        return network

    fetched, backbone = [], {"_delete_": True, "type": "mmdino.TimmBackbone", "model_name": "any"}
    monkeypatch.setitem(sys.modules, "timm", mock.Mock(create_model=create_model))
    run.train(load_from=stored(backbone=backbone)[0], model__backbone=backbone)
    assert not any(fetched)
    run.train(load_from=stored()[0], model__backbone=backbone)
    assert sum(fetched) == 1


@pytest.mark.parametrize("classes", [3, 4])
def test_with_no_config_a_class_layer_is_known_by_its_rows_or_left_new(classes, score_head):
    config, name = (
        narrow_dino(bbox_head={"type": score_head, "num_classes": classes}),
        "bbox_head.score_head.bias",
    )
    model, before, names = build(config), scramble(build(config)).state_dict(), "abcd"[:classes]
    result = fitting.fit(
        before, model.state_dict(), names, names[::-1], class_axes(model, None, classes)
    )
    assert torch.equal(result.state[name], before[name].flip(0)) == (classes == 3)
    assert (name in result.fresh) == (classes == 4)
