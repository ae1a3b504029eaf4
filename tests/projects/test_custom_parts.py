import math

import pytest
import torch
from mmengine.config import Config

from mmdino import Detector
from mmdino.records import Queries, Targets
from mmdino.utils.boxes import from_corners
from tests.support import ROOT, build, edited, make_batch, scramble, small_dino

FOLDER = ROOT / "projects" / "custom_parts"


@pytest.fixture
def changes(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    model = Config.fromfile(FOLDER / "config.py").model
    layer = {key: model.decoder.layer_cfg[key] for key in ("type", "gate_bias")}
    return {
        "decoder.layer_cfg": layer,
        "train_cfg.criterion": model.train_cfg.criterion,
        "dn_cfg.type": model.dn_cfg.type,
    }


def with_only(changes, key):
    return scramble(build(edited(small_dino(), {key: changes[key]}), "mmdino.DINO"))


def test_the_gate_keeps_its_own_start_and_an_open_one_is_dino(changes):
    config = edited(small_dino(), {"decoder.layer_cfg": changes["decoder.layer_cfg"]})
    gated, plain = build(config, "mmdino.DINO").eval(), scramble(build(small_dino(), "mmdino.DINO"))
    gates = [layer.gate for layer in gated.decoder.layers]
    assert not any(gate.weight.any() for gate in gates)
    gated.load_state_dict(plain.state_dict(), strict=False)
    expected = plain.eval()(*make_batch())
    assert not torch.allclose(gated(*make_batch())[0], expected[0], atol=1e-3)
    for gate in gates:
        gate.bias.data.fill_(50)
    torch.testing.assert_close(gated(*make_batch()), expected)


def test_the_term_is_added_to_every_output(changes):
    model = with_only(changes, "train_cfg.criterion")
    losses = model.loss(*make_batch())
    names = [name for name in losses if "loss_cls" in name]
    assert all(losses[name.replace("cls", "aspect")] > 0 for name in names) and len(losses) == 28

    images, samples = make_batch(sizes=[(100, 100)], counts=[1])
    truth = samples[0].gt_instances
    targets = Targets.pad([truth.labels], [truth.bboxes], [(100, 100)])
    outputs = model.eval().run(images, [(100, 100)], None, all_layers=True)
    outputs.layers.boxes.data[:] = targets.boxes * torch.tensor([1, 1, 0.5, 1])
    found = model.bbox_head.loss(outputs, targets)["loss_aspect"]
    assert found.item() == pytest.approx(0.5 * math.log(2), rel=1e-4)


def test_the_noise_moves_boxes_and_keeps_their_size(changes):
    generator = with_only(changes, "dn_cfg.type").dn_query_generator
    corners = torch.tensor([[20.0, 30, 50, 70]])
    targets = Targets.pad([torch.tensor([1])], [corners], [(100, 100)])
    queries = generator(Queries(torch.zeros(1, 0, 256), torch.zeros(1, 0, 4)), targets)
    errors = (queries.anchors[0] - from_corners(corners / 100)).abs()
    assert errors[:, 2:].max() < 1e-5 and errors[:, :2].min() > 0


def test_all_three_train_resume_and_detect(changes, run, export):
    edits = {f"model__{key.replace('.', '__')}": value for key, value in changes.items()}
    assert "aspect" in run.train(default_hooks__logger__interval=1, **edits)
    run.train("--resume", train_cfg__max_epochs=2, **edits)
    detector = Detector(run.work_dir, score_thr=0)
    assert detector.model.decoder.layers[0].gate.weight.any()
    assert len(detector(export.images / "1.jpg")) == 20
