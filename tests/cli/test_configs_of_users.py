"""Whatever form a config has, it gets the safeguards, and its run can detect."""

import shutil
from pathlib import Path

import mmengine.device
import pytest
import torch
from mmengine import Config

from mmdino import Detector, zoo
from mmdino.cli import train
from mmdino.cli.main import main
from mmdino.cli.safeguards import add_safeguards
from mmdino.compat.runner import set_device
from mmdino.engine import CheckpointHook, DivergenceHook
from mmdino.engine.runs.record import RunRecord
from tests.exports import NAMES
from tests.runs import tiny_config

STOCK_HOOKS = {"_delete_": True, "checkpoint": {"type": "CheckpointHook", "interval": 1}}
LAZY_TYPES = {
    "'mmdino.DINO'": "mmdino.models.detectors import DINO",
    "'DINOHead'": "mmdet.models import DINOHead",
    "'HungarianAssigner'": "mmdet.models.task_modules import HungarianAssigner",
    "'CheckpointHook'": "mmengine.hooks import CheckpointHook",
    "'ResNet'": "mmdet.models import ResNet",
    "'FocalLoss'": "mmdet.models import FocalLoss",
    "'GN'": "torch.nn import GroupNorm",
}


def test_options_of_our_hooks_work_in_a_stock_config(run, export):
    (export.images / "4.jpg").unlink()
    stock = {"default_hooks": STOCK_HOOKS}
    assert "4.jpg" in run.refusal(**stock)
    options = "--cfg-options", "default_hooks.console.brief=False"
    for switch in ("default_hooks.checks.images=False", "default_hooks.checks=None"):
        with pytest.raises(SystemExit):
            run.train(*options, switch, "default_hooks.weights.by_name=False", **stock)
        printed = run.capsys.readouterr()
        assert "Hooks will be executed" in printed.out and "cannot start" not in printed.err
        assert ("ChecksHook" in printed.out) == switch.endswith("False")


def test_a_stock_model_gets_only_the_hooks_that_protect_its_folder():
    config = Config.fromfile(zoo.STOCK_CONFIGS / "retinanet/retinanet_r50_fpn_1x_coco.py")
    add_safeguards(config)
    ours = {name for name, hook in config.default_hooks.items() if "mmdino" in hook.type}
    assert ours == {"checkpoint", "epoch_seed", "resume", "threshold", "stop", "run_folder"}


def test_a_lazy_import_config_trains_resumes_and_detects(run, export, monkeypatch):
    path = Path(run.config(default_hooks=STOCK_HOOKS))
    text = path.read_text()
    for name, source in LAZY_TYPES.items():
        assert name in text
        text = f"from {source}\n" + text.replace(name, source.split()[-1])
    path.write_text(text)
    hooks = []
    monkeypatch.setattr(DivergenceHook, "after_run", lambda _, runner: hooks.extend(runner.hooks))
    main(["train", str(path)])
    main(["train", str(path), "--resume", "--cfg-options", "train_cfg.max_epochs=2"])
    assert CheckpointHook in map(type, hooks)
    assert len(Detector(run.work_dir, score_thr=0)(export.images / "1.jpg")) == 20


def test_a_teacher_and_a_student_train_and_the_teacher_detects(run, export):
    config = tiny_config(export)
    detector, dataset = config.model, config.train_dataloader.dataset
    branches = ["sup", "unsup_teacher", "unsup_student"]
    keys = "img_id", "img_path", "ori_shape", "img_shape", "homography_matrix"
    view = [
        {"type": "Resize", "scale": (64, 48)},
        {"type": "PackDetInputs", "meta_keys": (*keys, "scale_factor")},
    ]

    def part(*names):
        split = {"type": "MultiBranch", "branch_field": branches, **dict.fromkeys(names, view)}
        return {**dataset, "pipeline": [*dataset.pipeline[:2], split]}

    run.train(
        model={
            "_delete_": True,
            "type": "SemiBaseDetector",
            "detector": detector,
            "data_preprocessor": {
                "type": "MultiBranchDataPreprocessor",
                "data_preprocessor": detector.data_preprocessor,
            },
            "semi_train_cfg": {"freeze_teacher": True, "cls_pseudo_thr": 0.01},
            "semi_test_cfg": {"predict_on": "teacher"},
        },
        custom_hooks=[{"type": "MeanTeacherHook", "momentum": 0.5}],
        val_cfg={"type": "TeacherStudentValLoop"},
        train_cfg={"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": 2},
        log_processor__by_epoch=False,
        default_hooks__checkpoint__by_epoch=False,
        train_dataloader={
            "batch_sampler": None,
            "sampler": {"type": "MultiSourceSampler", "batch_size": 2, "source_ratio": [1, 1]},
            "dataset": {
                "_delete_": True,
                "type": "ConcatDataset",
                "datasets": [part("sup"), part(*branches[1:])],
            },
        },
    )
    found, state = Detector(run.work_dir, device="cpu"), run.checkpoint("iter_2.pth")["state_dict"]
    assert found.classes == NAMES
    assert torch.equal(found.model.level_embed, state["teacher.level_embed"])
    assert not torch.equal(found.model.level_embed, state["student.level_embed"])


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("model.num_querys=5", "Did you mean 'num_queries'?"),
        ("model.backbone.dpeth=18", "unexpected keyword argument 'dpeth'"),
        ("model.backbone.depth=19", "invalid depth 19"),
        ("model.backbone.type=RezNet", "Did you mean 'ResNet'?"),
        ("model.neck.kernel=1", "unexpected keyword argument 'kernel'"),
        ("optim_wrapper.optimizer.rate=1", "unexpected keyword argument 'rate'"),
        ("train_dataloader.dataset.ann_fiel=a", "unexpected keyword argument 'ann_fiel'"),
        ("train_dataloader.batchsize=1", "unexpected keyword argument 'batchsize'"),
        ("default_hooks.checks.imgs=False", "unexpected keyword argument 'imgs'"),
        ("model.type=DINOO", "DINOO is not in the"),
        ("model.type=mmdino.DDQDETR", "DDQDETR"),
        ("load_from=nowhere.pth", "nowhere.pth does not exist"),
        ("train_cfg=None", "sets no train_cfg"),
    ],
)
def test_a_users_fault_takes_one_line(run, option, said):
    message = run.refusal("--cfg-options", option).splitlines()[-1]
    assert message.startswith("mmdino train: ") and said in message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a = 1\nb = dict(", "was never closed, in line 2"),
        ("a = 1\nb = c", "NameError in line 2"),
        ('_base_ = "gone.py"', "gone.py"),
        ('custom_imports = dict(imports=["no_such_module"])', "no_such_module"),
    ],
)
def test_a_config_that_cannot_be_read_is_named(tmp_path, capsys, text, said):
    (tmp_path / "my.py").write_text(text)
    with pytest.raises(SystemExit):
        main(["train", str(tmp_path / "my.py")])
    message = capsys.readouterr().err
    assert f"Cannot read the config {tmp_path / 'my.py'}" in message and said in message


@pytest.mark.parametrize("kind", [ValueError, TypeError, KeyError])
def test_a_bug_of_ours_keeps_its_traceback(run, monkeypatch, kind):
    def broken(*args):
        raise kind("a bug")

    monkeypatch.setattr(DivergenceHook, "__init__", broken)
    for command in (train.main, lambda arguments: main(["train", *arguments])):
        with pytest.raises(kind, match="a bug"):
            command([run.config()])


def test_the_cpu_trains_where_mmengine_would_choose_apples_gpu(run, request):
    chosen = mmengine.device.get_device()
    request.addfinalizer(lambda: set_device(chosen))
    for flags, before in (((), "mps"), (("--device", "cpu"), "cuda")):
        set_device(before)
        assert mmengine.device.get_device() == before
        run.train(*flags)
        assert mmengine.device.get_device() == "cpu" and RunRecord.read(run.work_dir).finished
        shutil.rmtree(run.work_dir)
    for name in ("cuda:99", "gpu", "cuda:x"):
        assert "this machine has cpu" in run.refusal("--device", name)


def test_another_kind_of_runner_trains(run):
    run.train(runner_type="FlexibleRunner")
    assert Detector(run.work_dir).classes == NAMES
