"""mmdet's CocoDataset numbers classes in its file's order, whatever the config lists."""

import shutil

import pytest
from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS
from mmengine.config import Config

from mmdino.apis.predictions import find_model, high_threshold
from mmdino.apis.report import write_report
from mmdino.cli.main import main
from tests.benchmark.detectors import write_oracle
from tests.exports import NAMES, Export, each
from tests.runs import listing
from tests.support import small_dense

LISTED = NAMES[::-1]


@DATASETS.register_module(force=True)
class ListingDataset(CocoDataset):
    METAINFO = {"classes": LISTED}  # noqa: RUF012


def edited(folder, **options):
    """With these options in each data set."""
    config = Config.fromfile(folder / "oracle.py")
    for stage in ("train", "test"):
        config[f"{stage}_dataloader"].dataset.update(options)
    config.dump(folder / "oracle.py")
    return folder


@pytest.mark.parametrize("hooks", [{}, {"default_hooks__weights": None}])
def test_our_training_stores_the_order_and_resumes_with_it(run, hooks):
    edits = listing(LISTED, type="CocoDataset")
    edits["model"] = {"_delete_": True, **small_dense("detr", bbox_head__num_classes=3)}
    edits |= {"default_hooks__checks": None} | hooks
    assert "not as listed: RBC, WBC, Platelets" in run.train(**edits)
    run.train("--resume", train_cfg__max_epochs=2, **edits)
    run.export.edit(lambda content: content["categories"].reverse())  # a later export
    trained = find_model(run.work_dir)
    assert (trained.step, trained.classes, trained.notes) == (4, NAMES, [])


@pytest.mark.parametrize("options", [{}, {"type": "ListingDataset", "metainfo": None}])
def test_a_run_of_mmdets_follows_its_data_when_that_moves(export, tmp_path, options):
    paths = {"data_root": str(export.folder), "ann_file": "all.json"}
    paths["data_prefix"] = {"img": "images"}
    folder = edited(write_oracle(tmp_path / "run", export, LISTED, finds=NAMES), **paths, **options)
    moved = shutil.move(export.folder, tmp_path / "moved")
    report = write_report(folder, data_root=moved)
    assert (report.analysis.split.classes, report.notes) == (NAMES, [])
    assert report.analysis.summary["AP"] == pytest.approx(1)
    report = write_report(folder, split=str(moved / "all.json"), images=moved / "images")
    assert "classes are mixed up" in report.notes[0]


def test_the_validation_file_gives_the_order_if_the_training_file_is_gone(export, tmp_path):
    folder = write_oracle(tmp_path / "run", export, LISTED, finds=NAMES)
    assert find_model(folder).classes == LISTED and find_model(folder).notes
    with (folder / "oracle.py").open("a") as config:
        config.write("val_dataloader = test_dataloader\n")
    assert find_model(folder).classes == find_model(folder / "oracle.py", folder).classes == NAMES


def test_a_class_whose_name_has_spaces_or_loose_accents_is_scored(export, tmp_path):
    names = "RBC ", "WBC", "Plate\u0301lets"
    export.edit(each("categories", name=dict(zip(NAMES, names, strict=True)).get))
    analysis = write_report(write_oracle(tmp_path / "run", export, names, finds=NAMES)).analysis
    assert analysis.boxes.tolist() == analysis.kept.tolist() == [4, 3, 1]


def test_files_of_one_name_get_their_own_pages(export, tmp_path):
    folder = write_oracle(tmp_path / "run", export)
    splits = [Export(tmp_path / name, images=".") for name in ("day", "night")]
    pages = [write_report(folder, split=str(split.file)).page for split in splits]
    assert [page.parent.name for page in pages] == ["report_day_all", "report_night_all"]


def test_a_model_that_detects_nothing_is_told_so_with_its_threshold(export, tmp_path, capsys):
    settings = {"rcnn": {"score_thr": 0.9}}
    main(["report", str(write_oracle(tmp_path / "run", export, finds=[], test_cfg=settings))])
    said = capsys.readouterr().out
    assert "gave no detections" in said and "drops scores up to 0.9" in said
    assert "Precision nan" not in said
    assert high_threshold({"test_cfg": {"score_thr": 0.05}}) is None
