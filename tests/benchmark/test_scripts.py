"""The scripts that check both sides' results, at sizes that take seconds. No time is judged."""

import importlib

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    ("script", "edits", "said"),
    [
        ("coco_evaluation", {"IMAGES": 20}, "Both give"),
        ("matching_and_loss", {"STEPS": 1}, "300 boxes: mmdino"),
    ],
)
def test_it_runs_and_agrees_with_stock(script, edits, said, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    module = importlib.import_module(script)
    for name, value in edits.items():
        monkeypatch.setattr(module, name, value)
    module.main()
    assert said in capsys.readouterr().out
