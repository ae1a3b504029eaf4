"""The forms in which the authors' files come."""

import itertools
import json

import pytest
import torch

from mmdino import zoo
from mmdino.apis.convert import convert
from mmdino.cli.main import main
from mmdino.errors import InputError
from mmdino.zoo import realtime_shapes
from mmdino.zoo.configs import stretches
from tests.conversion.golden import Golden
from tests.support import build, scramble, small_realtime


@pytest.fixture(scope="module")
def nano():
    return Golden("deim_dfine_n").state()


@pytest.mark.parametrize(
    ("name", "flags", "activation", "said"),
    [
        ("best_stg2.pth", [], "ReLU", "assumes D-FINE's own ReLU"),
        ("deim_dfine_hgnetv2_n_coco_160e.pth", [], "SiLU", "from its name that DEIM trained it"),
        ("deim_small_objects.pth", [], "SiLU", "from its name that DEIM trained it"),
        ("deim_dfine_hgnetv2_n_coco_160e.pth", ["--no-deim"], "ReLU", "80 classes are COCO's"),
    ],
)
def test_the_command_says_whether_it_took_a_file_for_deims(
    nano, name, flags, activation, said, tmp_path, capsys
):
    torch.save({"model": nano}, tmp_path / name)
    main(["convert", str(tmp_path / name), str(tmp_path), *flags])
    assert said in capsys.readouterr().out
    assert ("SiLU" in (tmp_path / "config.py").read_text()) == (activation == "SiLU")
    # Its own weights are a checkpoint in our layout, whose config must say so again.
    again = convert(str(tmp_path / "model.pth"), config=tmp_path / "config.py")
    assert again.config.model.get("activation", "ReLU") == activation
    with pytest.raises(InputError, match="Give its config as --config"):
        convert(str(tmp_path / "model.pth"))


def test_rows_of_ones_own_data_are_its_category_ids(nano, tmp_path):
    labels = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 9, "height": 9}],
        "annotations": [],
    }
    labels["categories"] = [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}]
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    torch.save({"model": nano}, tmp_path / "last.pth")
    converted = convert(str(tmp_path / "last.pth"), classes=tmp_path / "labels.json")
    assert converted.classes == ("cat", "dog")
    for ours, theirs in [
        ("bbox_head.cls_branches.2.weight", "decoder.dec_score_head.2.weight"),
        ("bbox_head.cls_branches.3.bias", "decoder.enc_score_head.bias"),
        ("dn_query_generator.label_embedding.weight", "decoder.denoising_class_embed.weight"),
    ]:
        assert torch.equal(converted.state[ours], nano[theirs][[1, 3]])


def test_the_hubs_faulty_copy_whose_keys_are_its_values_is_refused(nano, tmp_path):
    name = "decoder.decoder.layers.0.self_attn.in_proj_weight"
    queries, _, values = nano[name].chunk(3)
    torch.save({"model": nano | {name: torch.cat([queries, values, values])}}, tmp_path / "n.pth")
    with pytest.raises(InputError, match="faulty copy"):
        convert(str(tmp_path / "n.pth"))


def test_the_first_rtdetr_has_numbers_for_some_names_and_no_counts_of_points(tmp_path):
    second, first = Golden("rtdetrv2_r18").state(), {}
    for name, tensor in second.items():
        for old, new in [("conv", "0"), ("proj", "0"), ("norm", "1")]:
            if name.startswith(("encoder.input_proj", "decoder.enc_output")):
                name = name.replace(f".{old}.", f".{new}.")
        if not name.endswith(("num_points_scale", "anchors", "valid_mask", "num_batches_tracked")):
            first[name] = tensor
    states = []
    for state in (first, second):
        torch.save({"ema": {"module": state}}, tmp_path / "r18.pth")
        states.append(convert(str(tmp_path / "r18.pth")).state)
    kept = [{k: v for k, v in state.items() if "num_batches" not in k} for state in states]
    torch.testing.assert_close(*kept, rtol=0, atol=0)
    with pytest.raises(InputError, match="not DEIM's RT-DETR"):
        convert(str(tmp_path / "r18.pth"), deim=True)


def anchors_for(width, height, strides):
    boxes = torch.tensor(
        [
            [(x + 0.5) * stride / width, (y + 0.5) * stride / height, *[0.05 * 2**level] * 2]
            for level, stride in enumerate(strides)
            for y, x in itertools.product(range(height // stride), range(width // stride))
        ]
    )
    return boxes.logit().where(((boxes - 0.5).abs() < 0.49).all(1, keepdim=True), torch.inf)[None]


def scales_in(config):
    return {tuple(step.scale) for step in stretches(list(config.values()))}


@pytest.mark.parametrize("size", [(320, 320), (1920, 1088)], ids=str)
def test_the_stored_anchors_give_the_size_that_it_was_trained_at(nano, size, tmp_path):
    anchors = anchors_for(*size, strides=(16, 32))
    torch.save({"model": nano | {"decoder.anchors": anchors}}, tmp_path / "last.pth")
    converted = convert(str(tmp_path / "last.pth"))
    assert scales_in(converted.config) == {size} and "640" not in str(converted.assumed)
    assert converted.config.model.encoder.get("transposed_grid", False) == (size[0] != size[1])


@torch.no_grad()
def test_the_transposed_grid_counts_cells_as_the_authors_do():
    model, seen = build(small_realtime(encoder__transposed_grid=True)).eval(), []
    model.encoder.layers[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    model(torch.rand(1, 3, 96, 160))
    cells = torch.arange(3 * 5)
    # Of the 32 channels, these two are sines with a frequency of 1.
    torch.testing.assert_close(seen[0][:, [0, 16]], torch.stack([cells // 3, cells % 3], 1).sin())


@pytest.mark.parametrize("layers", [3, 6])
@torch.no_grad()
def test_r50_m_predicts_with_its_third_layer(layers):
    config = small_realtime(
        "rtdetr_r50",
        encoder__fusion_channels=128,
        encoder__fusion_units=1,
        backbone__stem_channels=8,
        decoder__num_layers=layers,
        dn_cfg=None,
    )
    trained, images = scramble(build(config)).eval(), torch.rand(1, 3, 64, 64)
    state = trained.state_dict()
    config, assumed = realtime_shapes.configure(state, {})
    config.model.num_queries = trained.num_queries
    realtime_shapes.complete(state, config.model)
    found = zoo.build(config.model, state).eval()(images)
    torch.testing.assert_close(found, tuple(x[:3] for x in trained(images)))
    assert ("R50-m" in str(assumed)) == (layers == 6)


def test_a_runs_checkpoint_keeps_its_activation_and_trains_on_at_its_own_size(tmp_path):
    config = zoo.load("finetune/dfine_r18.py")
    config.model = small_realtime(decoder__layer_cfg__ffn_cfg__act_cfg={"type": "SiLU"})
    stored = {"state_dict": build(config.model).state_dict(), "meta": {"cfg": config.pretty_text}}
    torch.save(stored, tmp_path / "epoch_1.pth")
    assert scales_in(convert(str(tmp_path / "epoch_1.pth")).config) == {(320, 320)}
    with pytest.raises(InputError, match="Name the checkpoint in it"):
        convert(str(tmp_path))
