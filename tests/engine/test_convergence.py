import json

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmdino.engine.convergence_measures import (
    Observation,
    count_duplicates,
    instability,
    top_distance,
)

HOOK = {"custom_hooks": [{"type": "mmdino.ConvergenceHook", "k": 3, "score_thr": 0}]}


def test_instability_counts_queries_that_changed():
    def seen(**images):
        return {key: Observation(torch.tensor(row), *[None] * 4) for key, row in images.items()}

    before = seen(moved=[0, -1, -1], swapped=[0, 1, 2], empty=[-1] * 3, still=[-1, 0, -1])
    now = seen(moved=[-1, -1, 0], swapped=[1, 2, 0], empty=[-1] * 3, still=[-1, 0, -1])
    assert instability(before, now) == (2 + 3) / 4


def test_top_distance_pools_the_images():
    distances = [torch.tensor([0.1, 0.9]), torch.zeros(0), torch.tensor([0.5])]
    assert top_distance(distances, 2) == pytest.approx(0.7)
    assert top_distance(distances, 100) == pytest.approx(0.5)
    assert top_distance(distances[1:2], 100) is None


def test_a_duplicate_is_neither_a_neighbours_detection_nor_a_plain_mistake():
    truth = torch.tensor([[0.0, 0, 10, 10], [2, 0, 12, 10]]), torch.tensor([0, 0])
    corners = torch.tensor([[0.0, 0, 10, 10]] * 4 + [[50, 50, 60, 60]])
    labels = torch.tensor([0, 0, 1, 0, 0])
    assert [count_duplicates(corners[:n], labels[:n], *truth) for n in range(6)] == [
        0,
        0,
        0,
        0,
        1,
        1,
    ]
    assert count_duplicates(corners, labels, torch.zeros(0, 4), torch.zeros(0)) == 0


def test_a_model_whose_anchors_are_known(run, export):
    """With a zero learning rate each box is predicted by its anchor, in every epoch."""
    boxes = [[0, 0, 32, 24], [20, 10, 44, 38], [48, 0, 16, 12]]  # in a 64x48 image
    export.edit(lambda content: content["annotations"].clear()).add_boxes(*boxes)
    edits = {
        "model__query_selection": "static",
        "model__num_queries": 4,
        "train_cfg__max_epochs": 2,
    }
    config = Config.fromfile(run.config(optim_wrapper__optimizer__lr=0, **edits, **HOOK))
    runner = Runner.from_cfg(config)
    anchors = torch.tensor([[0.25, 0.25, 0.5, 0.5], [42 / 64, 29 / 48, 44 / 64, 38 / 48]])
    anchors = torch.cat(
        [anchors, torch.tensor([[0.875, 0.125, 0.25, 0.25], [0.1, 0.9, 0.02, 0.02]])]
    )
    anchors[:3, 0] -= torch.tensor([0.01, 0.06, 0.02])
    runner.model.anchor_embedding.weight.data = anchors.logit().to(runner.model.level_embed.device)
    runner.train()
    lines = next(run.work_dir.glob("*/vis_data/scalars.json")).read_text().splitlines()
    first, second = (row for row in map(json.loads, lines) if "atd" in row)
    assert first["atd"] == pytest.approx(0.03, abs=1e-5)
    assert first["atd_small"] == pytest.approx(0.015, abs=1e-5)
    assert "instability" not in first and second["instability"] == second["duplicates"] == 0
