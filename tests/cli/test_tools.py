"""mmdet's tools, as `mim run mmdino TOOL` starts them."""

import json
import pickle
import re
import runpy
import sys

import cv2
import matplotlib
import numpy as np
import pytest
import torch
from matplotlib import pyplot
from mmengine.config import Config
from PIL import Image

from mmdino import zoo
from mmdino.apis import tools
from mmdino.apis.benchmark.flops import count_flops
from mmdino.cli import test as test_tool
from mmdino.cli import train as train_tool
from mmdino.compat import mmdet_tools
from mmdino.errors import InputError
from tests.exports import HEIGHT, NAMES, WIDTH, Export, each
from tests.runs import Run
from tests.support import ROOT, build, make_batch, small_dense, small_dino


@pytest.fixture
def mim_run(monkeypatch, capsys):
    def start(name, *arguments):
        capsys.readouterr()
        script = str(ROOT / "mmdino" / ".mim" / "tools" / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(script, run_name="__main__")
        return capsys.readouterr().out

    def refusal(*arguments):
        with pytest.raises(SystemExit):
            start(*arguments)
        return capsys.readouterr().err

    start.refusal = refusal
    with matplotlib.rc_context():
        pyplot.switch_backend("agg")
        yield start
    pyplot.close("all")


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    """A run and its test, on a file whose categories have another order, and one more."""
    folder = tmp_path_factory.mktemp("tested")
    run = Run(Export(folder / "export"), folder, None)
    config = run.config(train_cfg__max_epochs=4, train_cfg__val_interval=2)
    train_tool.main([config])
    run.export.edit(each("categories", id=lambda key: 4 - key))
    run.export.edit(each("annotations", category_id=lambda key: 4 - key))
    run.export.edit(lambda content: content["categories"].append({"id": 4, "name": "dust"}))
    (run.log,) = run.work_dir.glob("*/vis_data/scalars.json")
    run.file, run.out = config, folder / "out.pkl"
    test_tool.main([config, "--out", str(run.out)])
    return run


def rewritten(tested, path, change):
    """The test's file, backwards, with `change(image id, true rows)` as (box, label) detections."""
    results = pickle.loads(tested.out.read_bytes())[::-1]
    boxes = json.loads(tested.export.file.read_bytes())["annotations"]
    for result in results:
        own = [
            [*b["bbox"], 3 - b["category_id"]] for b in boxes if b["image_id"] == result["img_id"]
        ]
        rows = torch.tensor(change(result["img_id"], own)).float().view(-1, 5)
        rows[:, 2:4] += rows[:, :2]
        scores = 0.9 - 0.01 * torch.arange(len(rows))
        labels = rows[:, 4].long()
        result["pred_instances"] = {"bboxes": rows[:, :4], "scores": scores, "labels": labels}
    path.write_bytes(pickle.dumps(results))
    return path


@pytest.mark.parametrize(("flags", "copies"), [([], 2), (["--nms-iou-thr", 0.5], 1)])
def test_confusion_matrix_counts_by_the_tests_classes(tested, mim_run, tmp_path, flags, copies):
    def change(image, rows):  # nothing in image 2, and elsewhere every box twice, as an RBC
        return [] if image == 2 else [[*row[:4], 0] for row in rows] * 2 + [[50, 0, 9, 9, 1]]

    out = rewritten(tested, tmp_path / "out.pkl", change)
    mim_run("confusion_matrix", tested.file, out, tmp_path / "matrix", *flags)
    axes = pyplot.gcf().axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == [*NAMES, "background"]
    counts = np.array([[3 * copies, 0, 0, 1], [2 * copies, 0, 0, 3], [0, 0, 0, 1], [0, 3, 0, 0]])
    shares = 100 * counts / counts.sum(1, keepdims=True)
    np.testing.assert_allclose(axes.images[0].get_array(), shares, rtol=1e-5)
    assert Image.open(tmp_path / "matrix" / "confusion_matrix.png").width > 1000


def test_analyze_results_ranks_images_and_leaves_the_config_alone(tested, mim_run, tmp_path):
    config = tmp_path / "mine.py"
    config.write_text(text := f"_base_ = {tested.file!r}\n")
    out = rewritten(tested, tmp_path / "out.pkl", lambda i, rows: [] if i == 2 else rows[:1])
    mim_run("analyze_results", config, out, tmp_path, "--topk", 1)
    assert [path.name for path in tmp_path.glob("good/*")] == ["3_1.0.jpg"]
    assert [path.name for path in tmp_path.glob("bad/*")] == ["2_0.0.jpg"]
    assert config.read_text() == text


def test_results_of_another_test_are_refused(tested, mim_run, run, tmp_path):
    run.export.edit(each("images", file_name="other-{}".format))
    assert "it lacks 4 images" in mim_run.refusal(
        "confusion_matrix", run.config(), tested.out, tmp_path
    )
    assert "not a file of boxes" in mim_run.refusal(
        "analyze_results", tested.file, tested.log, tmp_path
    )
    nameless = [
        {key: value for key, value in result.items() if key != "classes"}
        for result in pickle.loads(tested.out.read_bytes())
    ]
    (tmp_path / "old.pkl").write_bytes(pickle.dumps(nameless))
    line = mim_run.refusal("confusion_matrix", tested.file, tmp_path / "old.pkl", tmp_path)
    assert "the model has 3 classes where the test set has 4" in line


def test_analyze_logs_plots_what_the_run_logged(tested, mim_run, tmp_path, monkeypatch):
    rows = [json.loads(line) for line in tested.log.read_text().splitlines()]
    monkeypatch.setattr(pyplot, "cla", lambda: None)
    keys = "--keys", "bbox_mAP", "loss"
    mim_run("analyze_logs", "plot_curve", tested.log, *keys, "--out", tmp_path / "new" / "a.png")
    scores, losses = (line.get_xydata().tolist() for line in pyplot.gca().lines)
    assert scores == [[r["step"], r["coco/bbox_mAP"]] for r in rows if "coco/bbox_mAP" in r]
    assert losses == [[r["step"], r["loss"]] for r in rows if "lr" in r] and len(losses) == 4
    assert (tmp_path / "new" / "a.png").exists()

    times = [row["time"] for row in rows if "lr" in row]
    said = mim_run("analyze_logs", "cal_train_time", tested.log)
    assert f"slowest epoch {np.argmax(times) + 1}, average time is {max(times):.4f}" in said
    assert "give --out" in mim_run.refusal("analyze_logs", "plot_curve", tested.log)
    line = mim_run.refusal("analyze_logs", "plot_curve", tested.log, "--keys", "los", "--out", "a")
    assert "Did you mean loss?" in line


def test_browse_dataset_draws_deep_grey_images_once_each(run, mim_run, tmp_path):
    run.export.edit(each("images", file_name=lambda name: name.replace("jpg", "png")))
    for number in range(1, 5):  # of 12 bits, which mmcv's loader shows as black
        pixels = np.full((HEIGHT, WIDTH), 4000, np.uint16)
        cv2.imwrite(str(run.export.images / f"{number}.png"), pixels)
    dataset = Config.fromfile(run.config()).train_dataloader.dataset
    dataset.pipeline[0].color_type = "grayscale"
    repeated = {"_delete_": True, "type": "RepeatDataset", "times": 1, "dataset": dataset}
    config = run.config(train_dataloader__dataset=repeated)
    assert "give --output-dir" in mim_run.refusal("browse_dataset", config)
    mim_run("browse_dataset", config, "--output-dir", tmp_path / "drawn")
    drawn = [np.asarray(Image.open(path)) for path in (tmp_path / "drawn").iterdir()]
    assert len(drawn) == 4 and all(np.median(image) == 250 and image.min() < 99 for image in drawn)


@pytest.mark.parametrize("model", [small_dino, lambda: small_dense("detr")], ids=["DINO", "DETR"])
def test_get_flops_gives_the_benchmarks_count_and_nearly_stocks(run, mim_run, model):
    def printed(kind):
        config = run.config(model={**model(), "type": kind, "_delete_": True})
        said = mim_run("get_flops", config, "--num-images", 1)
        assert "Input shape: (96, 128)" in said
        pairs = re.findall(r"(?:Flops|Params): ([\d.]+)([MG])", said)
        return [float(number) * {"M": 1e6, "G": 1e9}[unit] for number, unit in pairs]

    kind = model().type
    ours, batch = build(model(), f"mmdino.{kind}").eval(), make_batch([(96, 128)], [0])
    flops, parameters = printed(f"mmdino.{kind}")
    assert flops == pytest.approx(count_flops(ours, lambda: ours.predict(*batch)) / 2, rel=0.005)
    stock_flops, stock_parameters = printed(kind)
    assert parameters == stock_parameters
    assert 0.85 * stock_flops < flops <= stock_flops  # stock runs its heads on every layer


def test_print_config_saves_a_config_that_reads_back(mim_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edit = "--cfg-options", "model.test_cfg.nms.type={{soft}}"
    said = mim_run("print_config", "dino-tiny_shapes", "--save-path", "all.py", *edit)
    expected = zoo.load("demo/dino-tiny_shapes.py")
    expected.model.test_cfg.nms = {"type": "{{soft}}"}
    assert "mmdino.DINO" in said and Config.fromfile("all.py").to_dict() == expected.to_dict()
    line = mim_run.refusal("print_config", "all.py", "--cfg-options", "num_queries=3")
    assert "would do nothing" in line


def test_a_changed_or_missing_tool_of_mmdets_is_refused():
    with pytest.raises(InputError, match="has no 'gone'"):
        mmdet_tools.replace(mmdet_tools.load_tool("print_config"), gone=None)
    with pytest.raises(InputError, match=r"has no gone\.py"):
        tools.launch("gone", [])
