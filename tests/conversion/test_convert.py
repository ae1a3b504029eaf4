import functools
import json
import re
from argparse import Namespace
from pathlib import Path

import pytest
import torch
from mmdet.apis import init_detector
from mmengine.config import Config

from mmdino import zoo
from mmdino.apis.convert import convert
from mmdino.apis.convert.classes import COCO_IDS
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.cli import test as test_tool
from mmdino.cli.main import main
from mmdino.config.text import literal
from mmdino.errors import InputError
from tests.conversion.golden import Golden
from tests.serving import serving
from tests.support import (
    STOCK_CONFIGS,
    assert_same_detections,
    build,
    scramble,
    shared,
    small_dense,
    small_dino,
)


@functools.cache
def _slim(name):
    """A golden checkpoint with one layer in each stack and a ResNet an eighth as wide."""
    checkpoint = Golden(name).checkpoint()
    backbone = build({"type": "ResNet", "depth": 50, "base_channels": 8}).state_dict()
    state = {f"backbone.0.body.{k}": v for k, v in backbone.items() if "tracked" not in k}
    for key, tensor in checkpoint["model"].items():
        if not re.search(r"^backbone|(coder\.layers|_embed)\.[1-5]\.", key):
            state[key] = (tensor[:, ::8] if tensor.dim() == 4 else tensor).clone()
    return state, vars(checkpoint["args"])


def slim(folder, name="dn_dab_detr", file="authors.pth", edit=dict, **args):
    state, stored = _slim(name)
    torch.save({"model": edit(dict(state)), "args": Namespace(**stored | args)}, folder / file)
    return str(folder / file)


def without(fragment):
    return lambda state: {k: v for k, v in state.items() if fragment not in k}


@pytest.mark.parametrize("name", ["dino_4scale", "dn_dab_detr", "dn_deformable_detr"])
def test_coco_ids_become_80_classes(tmp_path, name):
    cut, whole = (convert(slim(tmp_path, name), all_classes=keep) for keep in (False, True))
    ann_file = shared("data", "coco", "annotations", "instances_val2017.json")
    categories = sorted(
        (c["id"], c["name"]) for c in json.loads(ann_file.read_text())["categories"]
    )
    assert list(zip(COCO_IDS, cut.classes, strict=True)) == categories
    assert [whole.classes[row] for row in COCO_IDS] == list(cut.classes)
    for key, tensor in whole.state.items():
        rows = {91: COCO_IDS, 92: [*COCO_IDS, 91]}.get(len(tensor) if tensor.dim() else 0, ...)
        assert torch.equal(cut.state[key], tensor[rows]), key


def test_the_folder_is_stocks_kind_and_is_not_replaced_unasked(tmp_path, capsys):
    folder = tmp_path / 'Anna\'s "best" model'
    main(["convert", slim(tmp_path), str(folder)])
    config = Config.fromfile(folder / "config.py")
    stock = Config.fromfile(STOCK_CONFIGS / zoo.DINO.config)
    stock.test_dataloader.dataset.type = "mmdino.CocoDataset"
    stock.test_dataloader.dataset.pipeline[0].type = "mmdino.LoadImage"
    assert config.data_root == stock.data_root and config.test_dataloader == stock.test_dataloader
    assert config.test_evaluator.ann_file == stock.test_evaluator.ann_file
    assert config.load_from == str(folder / "model.pth")
    with pytest.raises(SystemExit):
        main(["convert", slim(tmp_path), str(folder), "--all-classes"])
    assert "--force" in capsys.readouterr().err
    assert Config.fromfile(folder / "config.py").text == config.text


@pytest.mark.parametrize("name", ["it'''s", "back\\slash\\1", 'a "b" {{fileBasename}} {{$HOME:x}}'])
def test_a_model_folder_finds_its_weights_wherever_it_is_moved(tmp_path, name):
    save_as_mmdet(tmp_path / "stock.pth", small_dino())
    main(["convert", str(tmp_path / "stock.pth"), str(tmp_path / "first")])
    moved = (tmp_path / "first").rename(tmp_path / name)
    assert Config.fromfile(moved / "config.py").load_from == str(moved / "model.pth")
    (tmp_path / "child.py").write_text(literal(f"_base_ = {name + '/config.py'!r}"))
    assert Config.fromfile(tmp_path / "child.py").load_from == str(moved / "model.pth")


def test_settings_that_the_authors_model_ignores_are_ignored(tmp_path):
    plain = convert(slim(tmp_path, "dn_deformable_detr"))
    ignored = {"transformer_activation": "prelu", "pre_norm": True, "output_dir": Path("logs")}
    converted = convert(slim(tmp_path, "dn_deformable_detr", **ignored))
    assert converted.config.model == plain.config.model
    torch.testing.assert_close(converted.state, plain.state, rtol=0, atol=0)


def test_91_rows_are_said_to_be_taken_for_cocos_and_can_be_named(tmp_path, capsys):
    source, labels = slim(tmp_path), tmp_path / "labels.json"
    main(["convert", source, str(tmp_path / "coco")])
    assert re.search("91 rows are COCO's .* --classes", capsys.readouterr().out)

    def named(**ids):
        image = {"id": 1, "file_name": "a.png", "width": 9, "height": 9}
        categories = [{"id": key, "name": name} for name, key in ids.items()]
        labels.write_text(json.dumps({"images": [image], "categories": categories}))
        main(["convert", source, str(tmp_path / "own"), "--classes", str(labels), "--force"])
        return read_checkpoint(tmp_path / "own" / "model.pth")

    own, stored = named(nut=12, bolt=3), _slim("dn_dab_detr")[0]
    assert "COCO" not in capsys.readouterr().out
    assert own["meta"]["dataset_meta"] == {"classes": ("bolt", "nut"), "category_ids": (3, 12)}
    state = own["state_dict"]
    assert torch.equal(state["bbox_head.fc_cls.weight"], stored["class_embed.weight"][[3, 12]])
    table = state["dn_query_generator.label_embedding.weight"]
    assert torch.equal(table, stored["label_enc.weight"][[3, 12, 91]])
    with pytest.raises(SystemExit):
        named(nut=91)
    assert re.search(r"ids 0 to 90, .*labels\.json has 91", capsys.readouterr().err)


def test_the_authors_average_is_mentioned_and_can_be_taken(tmp_path, capsys):
    source = slim(tmp_path)
    with pytest.raises(InputError, match="has none"):
        convert(source, ema=True)
    checkpoint = read_checkpoint(Path(source))
    anchors = checkpoint["model"]["refpoint_embed.weight"]
    average = checkpoint["model"] | {"refpoint_embed.weight": anchors + 1}
    torch.save(checkpoint | {"ema_model": average}, source)
    for flags, expected in (([], anchors), (["--ema"], anchors + 1)):
        main(["convert", source, str(tmp_path / "model"), "--force", *flags])
        assert ("--ema" in capsys.readouterr().out) != bool(flags)
        state = read_checkpoint(tmp_path / "model" / "model.pth")["state_dict"]
        assert torch.equal(state["query_embedding.weight"], expected)


def test_settings_come_from_args_flags_or_the_files_name(tmp_path):
    model = convert(
        slim(tmp_path, dilation=True, pe_temperatureH=7, pe_temperatureW=7)
    ).config.model
    assert (model.backbone.type, model.positional_encoding.temperature) == ("mmdino.ResNetDC5", 7)
    state = {f"module.{k}": v for k, v in without("label_enc")(_slim("dn_dab_detr")[0]).items()}
    state["module.transformer.patterns.weight"] = torch.zeros(3, 256)
    for file, flag, dilated in (
        ("a.pth", False, False),
        ("a.pth", True, True),
        ("a-dc5.pth", False, True),
    ):
        torch.save({"model": state}, tmp_path / file)
        converted = convert(str(tmp_path / file), dc5=flag)
        model = converted.config.model
        assert (model.type, model.num_patterns) == ("mmdino.DABDETR", 3)
        assert ("DC5" in model.backbone.type) == dilated
        assert any("--dc5" in line for line in converted.assumed) != dilated


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"edit": lambda s: s | {"mask_head.weight": torch.ones(1)}},
            "no place .* mask_head.weight",
        ),
        ({"edit": without("decoder.norm.bias")}, "missing: decoder.post_norm.bias"),
        ({"edit": without("refpoint")}, "missing: query_embedding.weight"),
        ({"edit": lambda s: s | {"label_enc.weight": torch.ones(92, 9)}}, "another shape"),
        ({"edit": lambda s: s | {"bbox_embed.layers.2.bias": torch.ones(4)}}, "should be a copy"),
        ({"edit": lambda s: s | {"transformer.lvl_attn": torch.ones(1)}}, "lvl_attn"),
        ({"edit": without("transformer")}, "is none of .*DINO"),
        ({"edit": lambda s: [1]}, "no table of tensors"),
        ({"pre_norm": True}, "pre_norm=True"),
        ({"pe_temperatureH": 5}, "differ"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=f"(?s)authors.pth.*{message}"):
        convert(slim(tmp_path, **changes))


def test_swin_channels_are_reordered_where_patches_merge(tmp_path):
    shape = {"embed_dims": 8, "depths": [1, 1, 2, 1], "num_heads": [1, 2, 2, 4], "window_size": 3}
    swin = scramble(build({"type": "SwinTransformer", "out_indices": (1, 2, 3), **shape}))
    names = {
        "stages": "layers",
        "w_msa.": "",
        "ffn.layers.0.0": "mlp.fc1",
        "ffn.layers.1": "mlp.fc2",
    }

    def with_swin(state):
        state = without("backbone")(state)
        for name, tensor in swin.state_dict().items():
            for ours, theirs in (names | {"projection": "proj"}).items():
                name = name.replace(ours, theirs)
            if "downsample" in name:
                new, tensor, ours = torch.arange(tensor.shape[-1]), tensor.clone(), tensor
                tensor[..., torch.tensor([0, 2, 1, 3])[new % 4] * (len(new) // 4) + new // 4] = ours
            state[f"backbone.0.{name}"] = tensor
        return {k: v[:, ::4] if "input_proj" in k and v.dim() == 4 else v for k, v in state.items()}

    converted = convert(slim(tmp_path, "dino_4scale", edit=with_swin))
    images = torch.randn(1, 3, 64, 64)
    backbone = zoo.build(converted.config.model, converted.state).backbone
    swin.eval(), backbone.eval()
    torch.testing.assert_close(backbone(images), swin(images))


def save_as_mmdet(path, model, classes=("a", "b", "c", "d", "e"), text=None):
    config, stock = Config.fromfile(STOCK_CONFIGS / zoo.DINO.config), scramble(build(model))
    config.model = model
    config.test_dataloader.dataset.pipeline[1].scale = (320, 240)
    meta = {
        "cfg": config.pretty_text if text is None else text,
        "dataset_meta": {"classes": classes},
    }
    torch.save({"state_dict": stock.state_dict(), "meta": meta}, path)
    return stock


@pytest.mark.parametrize("kind", ["dino", "detr", "dab"])
def test_mmdets_checkpoints_keep_their_settings_and_class_names(tmp_path, kind):
    edits = {"positional_encoding": {"temperature": 77, "offset": -0.5}}
    model = small_dino(**edits) if kind == "dino" else small_dense(kind, **edits)
    classes = ("it's", "{{fileDirname}}", "{{$HOME:x}}", '"\\n', "größe")
    stock = save_as_mmdet(tmp_path / "stock.pth", model, classes)
    main(["convert", str(tmp_path / "stock.pth"), str(tmp_path)])
    ours = init_detector(str(tmp_path / "config.py"), str(tmp_path / "model.pth"), device="cpu")
    assert type(ours).__module__.startswith("mmdino")
    assert_same_detections(stock, ours)
    dataset = ours.cfg.test_dataloader.dataset
    assert dataset.metainfo.classes == ours.dataset_meta["classes"] == classes
    assert dataset.pipeline[1].scale == (320, 240)


@pytest.mark.parametrize("text", [None, ""], ids=["stored config", "none"])
@pytest.mark.parametrize("selection", ["static", "selected"])
def test_our_dino_comes_back_with_any_query_selection(tmp_path, selection, text):
    model = small_dino(type="mmdino.DINO", query_selection=selection)
    ours = save_as_mmdet(tmp_path / "ours.pth", model, text=text)
    converted = convert(str(tmp_path / "ours.pth"))
    config = converted.config
    assert config.optim_wrapper == zoo.load(zoo.DINO.config).optim_wrapper
    assert (config.model.type, config.model.query_selection) == ("mmdino.DINO", selection)
    if text is not None:
        assert ("number of queries" in converted.assumed[0]) == (selection == "selected")
        config.model.num_queries, config.model.test_cfg = model.num_queries, model.test_cfg
    assert_same_detections(ours, zoo.build(config.model, converted.state))


def test_the_facts_of_the_training_data_and_our_image_loader_are_kept(tmp_path):
    facts = {"classes": tuple("abcde"), "category_ids": (7, 3, None, "x", 1), "other": {"k": 4095}}
    pipeline = [{"type": "mmdino.LoadImage"}, {"type": "PackDetInputs"}]
    loaders = {"test_dataloader": None, "val_dataloader": {"dataset": {"pipeline": pipeline}}}
    meta = {"cfg": Config({"model": small_dino(), **loaders}).pretty_text, "dataset_meta": facts}
    torch.save({"state_dict": build(small_dino()).state_dict(), "meta": meta}, tmp_path / "a.pth")
    main(["convert", str(tmp_path / "a.pth"), str(tmp_path)])
    assert read_checkpoint(tmp_path / "model.pth")["meta"]["dataset_meta"] == facts
    assert Config.fromfile(tmp_path / "config.py").test_dataloader.dataset.pipeline == pipeline


@pytest.mark.parametrize(
    "model",
    [
        "open({ran!r}, 'w')",
        "dict(type='DINO', backbone=dict(type='builtins.open', file={ran!r}, mode='w'))",
        "dict(type='DINO', backbone={{'type': 'builtins.open', 'file': {ran!r}, 'mode': 'w'}})",
    ],
)
def test_a_stored_config_runs_nothing_and_can_be_replaced(tmp_path, model):
    text = f"model = {model.format(ran=str(tmp_path / 'ran'))}\nval_dataloader = dict(pipeline=[])"
    save_as_mmdet(tmp_path / "stock.pth", small_dino(), text=text)
    with pytest.raises(InputError, match="--config"):
        convert(str(tmp_path / "stock.pth"))
    assert not (tmp_path / "ran").exists()
    given = Config({"model": small_dino(), "val_dataloader": {"dataset": {"pipeline": []}}})
    given.dump(tmp_path / "given.py")
    assert convert(str(tmp_path / "stock.pth"), config=tmp_path / "given.py").assumed == []


def test_a_bare_state_dict_of_mmdets_from_a_url(tmp_path, monkeypatch):
    stock = scramble(build(small_dino(test_cfg__max_per_img=100)))
    torch.save(stock.state_dict(), tmp_path / "bare.pth")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with serving() as server:
        server.replies["/bare.pth"] = (tmp_path / "bare.pth").read_bytes()
        converted = convert(f"{server.url}/bare.pth")
    assert "--config" in converted.assumed[0]
    converted.config.model.test_cfg.max_per_img = 100
    assert_same_detections(stock, zoo.build(converted.config.model, converted.state))


def test_the_hubs_detr_finds_cocos_objects(tmp_path, capsys):
    coco = shared("data", "coco")
    content = json.loads((coco / "annotations" / "instances_val2017.json").read_text())
    content["images"] = content["images"][:6]
    kept = {image["id"] for image in content["images"]}
    content["annotations"] = [box for box in content["annotations"] if box["image_id"] in kept]
    (tmp_path / "six.json").write_text(json.dumps(content))
    main(["convert", "hf://facebook/detr-resnet-50", str(tmp_path)])
    options = [
        f"{part}.ann_file={tmp_path}/six.json"
        for part in ("test_dataloader.dataset", "test_evaluator")
    ]
    options += [f"test_dataloader.dataset.data_root={coco}"]
    files = [str(tmp_path / name) for name in ("config.py", "model.pth")]
    test_tool.main([*files, "--work-dir", str(tmp_path / "run"), "--cfg-options", *options])
    assert float(re.search(r"coco/bbox_mAP: ([\d.]+)", capsys.readouterr().out)[1]) > 0.4
