import pytest
import torch

from mmdino.apis.init import duration, machine
from tests.exports import Export
from tests.finetuning.configs import write_tiny_model


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr(machine, "default_device", lambda: torch.device("cpu"))


@pytest.mark.parametrize("grey", [False, True])
def test_the_real_model_is_timed_on_the_images_that_it_takes(init, export, tmp_path, grey):
    start = write_tiny_model(tmp_path / "start", grey)
    _, said = init(export.folder, "--preset", "small", "--weights", start, estimate=True)
    assert "no GPU" in said and "Training will take about" in said
    assert "meant for a GPU" not in said and said.endswith(f"mmdino train {tmp_path / 'my.py'}\n")


@pytest.mark.parametrize(("slowness", "expected"), [(0.1, "8 minutes"), (10, "14 hours")])
def test_slow_steps_are_worked_out_and_not_run(init, tmp_path, monkeypatch, slowness, expected):
    """The clock is a machine whose inference takes 0.1 + 1 a megapixel, and training 1 + 3."""
    steps = []

    def clock(step, load, size, device):
        fixed, each = (1, 3) if load.images == 2 else (0.1, 1)
        steps.append(slowness * (fixed + each * load.images * size[0] * size[1] / 1e6))
        return steps[-1]

    def sample(loader, split):
        return duration.Load(loader.batch_size, 3, (500, 500), boxes=2, seconds=0, workers=2)

    monkeypatch.setattr(duration, "_time", clock)
    monkeypatch.setattr(duration, "_sample", sample)
    export, start = Export(tmp_path / "data", count=20), write_tiny_model(tmp_path / "start")
    _, said = init(export.folder, "--weights", start, estimate=True)
    assert "2,000 steps" in said  # of 2.5 times `slowness` seconds, and little validation
    assert f"about {expected}" in said and max(steps) < max(0.5, 1.1 * slowness)
    assert "meant for a GPU" in said and "add --force --preset small" in said


def test_the_small_preset_says_that_it_has_no_coco_weights(init, export):
    assert "no COCO weights" in init(export.folder, "--preset", "small")[1]
