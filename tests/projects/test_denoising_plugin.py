import pytest
import torch
from mmengine.config import Config

from mmdino.models.matching import HungarianAssigner
from tests.support import ROOT, build, edited, make_batch, scramble

FOLDER = ROOT / "projects" / "denoising_plugin"
SMALL = {
    "num_queries": 20,
    "backbone": {"depth": 18, "base_channels": 8, "init_cfg": None},
    "neck.in_channels": [64],
    "encoder.num_layers": 1,
    "decoder.num_layers": 2,
}


@pytest.fixture
def model(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return scramble(build(edited(Config.fromfile(FOLDER / "config.py").model, SMALL))).train()


@pytest.mark.parametrize("counts", [(4, 0, 2), (0, 0, 0)])
def test_denoising_leaves_stocks_own_losses_as_they_are(model, counts):
    batch = make_batch(counts=counts)
    losses, expected = model.loss(*batch), super(type(model), model).loss(*batch)
    torch.testing.assert_close(
        {name: losses[name] for name in expected}, expected, rtol=1e-4, atol=1e-5
    )
    assert len(losses) == len(expected) + 3 and isinstance(
        model.bbox_head.assigner, HungarianAssigner
    )


def test_it_learns_to_denoise(model):
    optimiser, batch, sums = torch.optim.AdamW(model.parameters(), 2e-4), make_batch(), []
    for _ in range(12):
        optimiser.zero_grad()
        sums.append(sum(loss for name, loss in model.loss(*batch).items() if "dn_" in name))
        sums[-1].backward()
        optimiser.step()
    assert sums[-1] < 0.8 * sums[0]
