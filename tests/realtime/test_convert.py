"""The forms in which the authors' files come."""

import json

import pytest
import torch

from mmdino.apis.convert import convert
from mmdino.cli.main import main
from mmdino.errors import InputError
from tests.conversion.golden import Golden


@pytest.fixture(scope="module")
def nano():
    return Golden("deim_dfine_n").state()


@pytest.mark.parametrize(
    ("name", "flags", "activation", "said"),
    [
        ("best_stg2.pth", [], "ReLU", "assumes D-FINE's own ReLU"),
        ("deim_dfine_hgnetv2_n_coco_160e.pth", [], "SiLU", "from its name that DEIM trained it"),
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
