"""Trained models on a split."""

import shutil

import pytest

from mmdino.apis.detect.models import UNSURE_ORDER
from tests.benchmark.detectors import write_oracle
from tests.exports import NAMES, Export

pytestmark = pytest.mark.usefixtures("in_process")


def ap_of(model):
    return model["accuracy"] and pytest.approx(model["accuracy"]["ap"])


def test_classes_meet_by_name_and_what_differs_is_said(benchmark, export, tmp_path, capsys):
    other = Export(tmp_path / "other", count=2)
    folders = [
        write_oracle(tmp_path / "whole", export),
        write_oracle(tmp_path / "reversed", other, NAMES[::-1]),
        write_oracle(tmp_path / "partial", export, ("cat", "WBC"), test_cfg={"score_thr": 0.3}),
        write_oracle(tmp_path / "foreign", export, ("cat",)),
    ]
    figures = benchmark(*folders, folders[0] / "oracle.py", "--out", tmp_path / "out")
    whole, turned, partial, foreign, random = figures["models"]
    assert list(map(ap_of, figures["models"])) == [1, 1, 1 / 3, None, None]
    assert (figures["data"]["images"], figures["data"]["boxes"]) == (4, 8)
    assert partial["accuracy"]["gap_to_best"] == pytest.approx(-2 / 3)
    assert whole["notes"] == [] and turned["notes"] == [UNSURE_ORDER]
    assert "lacks the classes RBC, Platelets" in partial["notes"][0]
    assert "score_thr of 0.3" in partial["notes"][-1]
    assert "none of its classes" in foreign["notes"][0] and "nothing" in foreign["notes"][1]
    assert "random weights" in random["notes"][0]
    assert all(len(m["tasks"]) == 2 and m["input_size"] == [64, 48] for m in figures["models"])
    assert "100.0 (100.0 to 100.0)" in capsys.readouterr().out
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".md", ".csv", ".png"}


def test_a_stock_run_whose_list_is_not_in_its_files_order(benchmark, export, tmp_path):
    """mmdet trains such a model with the labels of the file, and here on the test images too."""
    training = {"ann_file": str(export.file)}
    folder = write_oracle(tmp_path / "run", export, NAMES[::-1], training, finds=NAMES)
    (model,) = benchmark(folder)["models"]
    assert (ap_of(model), model["notes"]) == (1, ["It was trained on 4 images of the split."])


def test_data_that_has_moved(benchmark, export, tmp_path, capsys):
    folder = write_oracle(tmp_path / "run", export)
    moved = shutil.move(export.folder, tmp_path / "moved")
    figures = benchmark(folder)
    assert figures["data"] is None and "No model is scored" in figures["notes"][0]
    with pytest.raises(SystemExit):
        benchmark(folder, "--split", "test")
    assert "are not there" in capsys.readouterr().err
    pair = folder / "oracle.py", folder / "epoch_1.pth"
    flags = "--split", moved / "all.json", "--images", moved / "images"
    assert ap_of(benchmark(*pair, *flags)["models"][0]) == 1
    assert benchmark(pair[0], *flags)["data"]["classes"] == list(NAMES)


def test_a_failure_costs_only_its_own_figures(benchmark, export, tmp_path):
    (tmp_path / "broken.py").write_text("model = dict(")
    (tmp_path / "exits.py").write_text("raise SystemExit(3)")
    (tmp_path / "empty").mkdir()
    stuck = write_oracle(tmp_path / "stuck", export, can_train=False)
    words = [tmp_path / name for name in ("broken.py", "exits.py", "empty")]
    *failed, stuck, sound = benchmark(*words, stuck, write_oracle(tmp_path / "a", export))["models"]
    for model, cause in zip(failed, ("Cannot read", "SystemExit", "no checkpoint"), strict=True):
        assert cause in model["error"] and model["tasks"] == {}
    assert stuck["error"] == "Failed in training x2: RuntimeError: no gradient today"
    assert (ap_of(stuck), list(stuck["tasks"])) == (1, ["inference x1"])
    assert (ap_of(sound), sound["error"], len(sound["tasks"])) == (1, None, 2)


def test_notes_outlive_a_failure_to_count_flops(benchmark, export, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("mmdino.apis.benchmark.subject.count_flops", lambda *_: 1 / 0)
    folder = write_oracle(tmp_path / "run", export, test_cfg={"score_thr": 0.3})
    with pytest.raises(SystemExit):
        benchmark(folder)
    said = capsys.readouterr().out
    assert "Failed in counting FLOPs" in said and "score_thr of 0.3" in said
