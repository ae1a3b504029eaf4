import json
import re
import shutil

import pytest
from mmengine.config import Config
from mmengine.runner import Runner, ValLoop

from mmdino.errors import InputError
from tests.exports import NAMES, Export, each, with_dummy
from tests.runs import listing

STOCK_METRICS = {"val_evaluator__type": "CocoMetric", "test_evaluator__type": "CocoMetric"}


@pytest.mark.parametrize("count", [80, 2])
def test_a_wrong_class_count_stops_any_runner_before_step_1(run, count):
    runner = Runner.from_cfg(Config.fromfile(run.config(model__bbox_head__num_classes=count)))
    with pytest.raises(InputError, match=f"is {count}, but .* has 3 classes: RBC, WBC, Platelets"):
        runner.train()
    assert "train/loss" not in runner.message_hub.log_scalars


def test_all_problems_come_in_one_message(run, export):
    other = Export(run.folder / "other")
    (export.images / "1.jpg").unlink()
    (other.images / "2.jpg").write_bytes(b"")
    message = run.refusal(
        model__bbox_head__num_classes=5,
        val_dataloader__dataset__data_root=str(other.images),
        val_evaluator__ann_file="absent.json",
    )
    for part in ("num_classes is 5", "export/images/1.jpg", "other/images/2.jpg", "absent.json"):
        assert part in message


def test_an_evaluator_with_another_splits_file_or_with_none(run):
    other = Export(run.folder / "other").edit(each("images", file_name="x{}".format))
    assert "is not the file of val_dataloader" in run.refusal(
        val_evaluator__ann_file=str(other.file)
    )
    assert "val_evaluator has no ann_file" in run.refusal(val_evaluator__ann_file=None)


def test_validation_takes_the_training_sets_names(run):
    """With other ids too, and a wrapper around each data set."""
    other = Export(run.folder / "other")
    other.edit(each("categories", id=lambda key: 9 - key))
    other.edit(each("annotations", category_id=lambda key: 9 - key))
    config = Config.fromfile(run.config(val_dataloader__dataset__ann_file=str(other.file)))
    config.val_evaluator.ann_file = str(other.file)
    config.val_dataloader.dataset = {
        "type": "ConcatDataset",
        "datasets": [config.val_dataloader.dataset],
    }
    config.train_dataloader.dataset = {
        "type": "RepeatDataset",
        "times": 1,
        "dataset": config.train_dataloader.dataset,
    }
    runner = Runner.from_cfg(config)
    runner.train()
    train, val = runner.train_dataloader.dataset, runner.val_dataloader.dataset
    assert val.metainfo["classes"] == runner.val_evaluator.dataset_meta["classes"] == NAMES
    assert val.get_data_info(1)["instances"] == train.get_data_info(1)["instances"]


@pytest.mark.parametrize("kept", [NAMES, ("cells", *NAMES)])
def test_a_listed_dummy_goes_unless_the_head_has_a_row_for_it(run, export, kept):
    export.edit(with_dummy("cells"))
    log = run.train(model__bbox_head__num_classes=len(kept), **listing(("cells", *NAMES)))
    assert "empty parent category cells" in log
    assert run.checkpoint()["meta"]["dataset_meta"]["classes"] == kept


def test_stocks_data_set_and_metric_work_unless_they_would_mislead(run, export):
    assert "bbox_mAP:" in run.train(**listing(NAMES, type="CocoDataset"), **STOCK_METRICS)
    export.edit(each("annotations", iscrowd=None))
    message = run.refusal(**listing(NAMES[::-1], type="CocoDataset"), **STOCK_METRICS)
    assert "CocoDataset would give boxes the wrong labels" in message
    assert "the order of its file" in message and "needs 'area', 'iscrowd'" in message


def test_a_stock_config_that_became_ours_is_checked_too(run, export):
    shutil.rmtree(export.images)
    hooks = {"_delete_": True, "checkpoint": {"type": "CheckpointHook", "interval": 1}}
    assert "4 images missing" in run.refusal(default_hooks=hooks)


@pytest.mark.parametrize("kept", [0, 1])
def test_few_or_no_boxes_train(run, export, kept):
    export.edit(lambda content: content.update(annotations=content["annotations"][:kept]))
    log = run.train()
    assert re.search(r" loss: \d", log)
    assert bool(re.search(r"WARNING.*4 images, 0 boxes", log)) == (not kept)


def test_more_boxes_than_queries_train_with_a_warning(run, export):
    export.add_boxes(*([2 * n, 3, 9, 9] for n in range(25)))
    log = run.train()
    assert (
        "The number of queries is 20, so some boxes cannot be found in 1 image with up to 27" in log
    )
    assert "max_per_img is 20" in log and "bbox_mAP:" in log


def renumbered(run):
    other = Export(run.folder / "other", count=3)
    other.edit(each("categories", id=lambda key: 10 * key))
    other.edit(each("annotations", category_id=lambda key: 10 * key))
    for path in other.images.iterdir():
        path.rename(path.with_name(f"x{path.name}"))
    return other.edit(each("images", file_name="x{}".format))


def joined(config, stage, other, *types):
    first = config[f"{stage}_dataloader"].dataset
    parts = [first, {**first, "data_root": str(other.images), "ann_file": str(other.file)}]
    listed = {"type": "CocoDataset", "metainfo": {"classes": NAMES}}
    parts = [
        {**part, **(listed if kind == "stock" else {})}
        for part, kind in zip(parts, types, strict=True)
    ]
    config[f"{stage}_dataloader"].dataset = {"type": "ConcatDataset", "datasets": parts}


@pytest.mark.parametrize("types", [("ours", "ours"), ("stock", "ours")])
def test_two_validation_sets_score_as_each_does_alone(run, types):
    other, config = renumbered(run), Config.fromfile(run.config())
    metric = dict(config.val_evaluator, iou_thrs=[0.05])  # so that an untrained model scores
    metrics = [metric, {**metric, "ann_file": str(other.file)}]
    joined(config, "val", other, *types)
    with pytest.raises(InputError, match="To score several files, use MultiDatasetsEvaluator"):
        Runner.from_cfg(config).train()
    config.val_evaluator = {
        "type": "MultiDatasetsEvaluator",
        "metrics": metrics,
        "dataset_prefixes": ["a", "b"],
    }
    runner = Runner.from_cfg(config)
    runner.train()
    both, parts = runner.val_loop.run(), config.val_dataloader.dataset.datasets
    for prefix, part, own in zip("ab", parts, metrics, strict=True):
        loader = {**config.val_dataloader, "dataset": part}
        alone = ValLoop(runner, loader, own).run()["coco/bbox_mAP"]
        assert both[f"{prefix}/coco/bbox_mAP"] == alone > 0


@pytest.mark.parametrize("types", [("stock", "ours"), ("ours", "stock"), ("ours", "ours")])
def test_joined_training_sets_train_and_store_the_first_files_ids(run, types):
    config = Config.fromfile(run.config())
    joined(config, "train", renumbered(run), *types)
    Runner.from_cfg(config).train()
    meta = run.checkpoint()["meta"]
    assert meta["iter"] == 4 and meta["dataset_meta"]["classes"] == NAMES
    assert meta["dataset_meta"]["category_ids"] == (1, 2, 3)


def test_a_test_file_with_no_categories_is_answered_in_the_training_files_ids(run, export):
    export.edit(each("categories", id=lambda key: 10 * key))
    export.edit(each("annotations", category_id=lambda key: 10 * key))
    run.train()
    export.edit(lambda content: content.update(categories=[], annotations=[]))
    writing = {"format_only": True, "outfile_prefix": str(run.folder / "found")}
    run.test(run.work_dir / "epoch_1.pth", test_evaluator=writing)
    found = json.loads((run.folder / "found.bbox.json").read_text())
    assert found and {box["category_id"] for box in found} <= {10, 20, 30}


def test_copies_of_training_images_in_validation_are_counted(run):
    other = Export(run.folder / "other", count=6)
    edits = {
        "val_dataloader__dataset": {"ann_file": str(other.file), "data_root": str(other.images)}
    }
    assert "has 4 of its 6 images" in run.train(val_evaluator__ann_file=str(other.file), **edits)


def test_stocks_metric_is_refused_for_a_part_of_a_file(run):
    split = {"part": "val", "val_share": 0.5, "always_val": ["1.jpg"]}
    message = run.refusal(val_dataloader__dataset__split=split, val_evaluator__type="CocoMetric")
    assert "would count as missed" in message
