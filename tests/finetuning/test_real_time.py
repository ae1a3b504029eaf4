"""`mmdino init` for D-FINE and RT-DETR."""

import pytest
import torch
from mmdet.registry import DATASETS
from mmengine.hooks import IterTimerHook

from mmdino import Detector, zoo
from mmdino.apis.init import machine
from mmdino.apis.init.presets import PRESETS
from mmdino.checkpoints import hub
from mmdino.cli import train as train_tool
from mmdino.cli.init import PRESET_NAMES
from mmdino.data.augmentation import BatchResize
from tests.exports import NAMES, Export, each
from tests.finetuning.configs import BRIEFLY, write_tiny_model

DFINE_N, RTDETR = "dfine/dfine-n_4xb32-160e_coco.py", "rtdetr/rtdetrv2-r18_4xb4-120e_coco.py"


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr(machine, "default_device", lambda: torch.device("cpu"))


def write_model(folder, name=DFINE_N, size=(640, 640), grey=False):
    config = zoo.load(name)
    config.model.bbox_head.num_classes = len(NAMES)
    load, stretch, *_ = config.test_dataloader.dataset.pipeline
    stretch.scale = size
    if name == RTDETR:
        config.model.backbone.update(base_channels=4, stem_channels=4)
    if grey:
        config.model.backbone.in_channels, load.color_type = 1, "grayscale"
        config.model.data_preprocessor.update(mean=[0], std=[255], bgr_to_rgb=False)
    folder.mkdir()
    config.dump(folder / "config.py")
    state, meta = zoo.build(config.model).state_dict(), {"dataset_meta": {"classes": NAMES}}
    torch.save({"state_dict": state, "meta": meta}, folder / "model.pth")
    return folder


def shapes(config, stage):
    dataset = DATASETS.build(config[f"{stage}_dataloader"].dataset)
    return {tuple(dataset[n % len(dataset)]["inputs"].shape) for n in range(8)}


def test_the_command_offers_every_preset_and_the_hub_has_their_weights():
    assert set(PRESET_NAMES) == PRESETS.keys()
    assert {preset.weights for preset in PRESETS.values()} - {None} <= zoo.hub_models().keys()


@pytest.fixture
def stand_in_hub(tmp_path, monkeypatch):
    """Serves a D-FINE-N that transformers saved, and lists the addresses that were asked for."""
    transformers = pytest.importorskip("transformers")
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 16, 16],
        stage_in_channels=[16, 64, 256, 512],
        stage_mid_channels=[16, 32, 64, 128],
        stage_out_channels=[64, 256, 512, 1024],
        hidden_sizes=[64, 256, 512, 1024],
        stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[3] * 4,
        use_learnable_affine_block=True,
        out_indices=[3, 4],
    )
    config = transformers.DFineConfig(
        backbone_config=backbone,
        id2label=dict(enumerate(["cat", "WBC", "dog", "RBC"])),
        **{"encoder_in_channels": [512, 1024], "feat_strides": [16, 32], "num_feature_levels": 2},
        **{"encoder_hidden_dim": 128, "encoder_ffn_dim": 512, "encode_proj_layers": [1]},
        **{"d_model": 128, "decoder_ffn_dim": 512, "decoder_in_channels": [128, 128]},
        **{"decoder_layers": 3, "decoder_n_points": [6, 6]},
        **{"hidden_expansion": 0.34, "depth_mult": 0.5},
    )
    folder, asked = tmp_path / "hub", []
    transformers.DFineForObjectDetection(config).save_pretrained(folder)
    transformers.RTDetrImageProcessor().save_pretrained(folder)

    def download(address):
        asked.append(address)
        return folder / (hub.ADDRESS.fullmatch(address)["file"] or "model.safetensors")

    monkeypatch.setattr(hub, "download", download)
    return asked


def test_from_the_hubs_weights_to_a_model_that_detects(
    init, stand_in_hub, tmp_path, monkeypatch, capsys
):
    export = Export(tmp_path / "data", "train.json", count=5)
    Export(tmp_path / "data", "val.json", count=2)
    config, said = init(export.folder, "--preset", "dfine-n")
    assert stand_in_hub[0] == "hf://ustc-community/dfine-nano-coco"
    assert "D-FINE-N from COCO weights" in said and "stretched to 640x640" in said
    assert said.count("add --force --preset small --weights dfine-n.") == 1
    assert config.model.num_queries == 300 and shapes(config, "train") == {(3, 640, 640)}

    steps, after = [], IterTimerHook.after_train_iter

    def watching(hook, runner, *arguments, **options):
        norm = runner.model.neck.convs[0].bn
        steps.append((runner.optim_wrapper.get_lr()["base_lr"][0], norm.num_batches_tracked.item()))
        after(hook, runner, *arguments, **options)

    monkeypatch.setattr(IterTimerHook, "after_train_iter", watching)
    init(export.folder, "--force", "--preset", "small", "--weights", "dfine-n")
    base = tmp_path / "my_mmdino" / "config.py"
    base.write_text(base.read_text().replace(" 320,", " 96,"))
    train_tool.main([str(tmp_path / "my.py"), "--work-dir", str(tmp_path / "run"), *BRIEFLY])
    assert "Rows kept by name for 2 of 3 classes" in capsys.readouterr().out
    # The warm-up has shrunk with the run, and the last batch, of one image, left the norms alone.
    assert steps[0] == (1e-4, 1) and steps[1][0] < 1e-4 and steps[1][1] == 1
    assert len(Detector(tmp_path / "run", score_thr=0)(export.images / "1.jpg").scores) == 100
    again, said = init(export.folder, "--weights", tmp_path / "run", out=tmp_path / "again.py")
    assert "D-FINE from" in said and shapes(again, "val") == {(3, 320, 320)}


def test_a_preset_whose_weights_do_not_come_says_so(refusal, export, tmp_path, monkeypatch):
    def download(address):
        raise OSError(f"Could not fetch {address}")

    monkeypatch.setattr(hub, "download", download)
    said = refusal(export.folder, "--preset", "dfine-m")
    assert "dfine-m needs its COCO weights" in said and not list(tmp_path.glob("my*"))


@pytest.mark.parametrize(
    ("preset", "name", "grey", "shape"),
    [("r50", RTDETR, False, (3, 96, 160)), ("small", DFINE_N, True, (1, 320, 320))],
)
def test_real_time_weights_get_their_recipe_with_any_preset(
    init, export, tmp_path, preset, name, grey, shape
):
    start = write_model(tmp_path / "start", name, (160, 90), grey)
    export.edit(each("categories", name={"RBC": "left", "WBC": "right", "Platelets": "x"}.get))
    config, said = init(export.folder, "--preset", preset, "--weights", start, estimate=not grey)
    recipe, model = zoo.load("finetune/dfine.py"), zoo.load(name).model
    for key in ("optim_wrapper", "param_scheduler", "custom_hooks"):
        assert config[key] == recipe[key]
    assert config.default_hooks.stages == recipe.default_hooks.stages
    assert config.model.bbox_head.loss_cls == model.bbox_head.loss_cls
    assert shapes(config, "train") == shapes(config, "val") == {shape}
    assert "RandomFlip" not in str(config.train_dataloader) and (grey or "will take about" in said)
    assert "--preset small" not in said  # which would enlarge these images


def test_other_weights_get_their_own_recipe_with_a_real_time_preset(init, export, tmp_path):
    start = write_tiny_model(tmp_path / "start")
    config, _ = init(export.folder, "--preset", "dino-r18", "--weights", start)
    small, _ = init(export.folder, "--preset", "small", "--weights", start, "--force")
    assert config.to_dict() == small.to_dict() | {"init_preset": "dino-r18"}


def test_a_crowded_images_smallest_batch_has_a_cell_for_every_query(init, export, tmp_path):
    export.add_boxes(*([n % 60, n // 60, 3, 3] for n in range(398)))
    start = write_model(tmp_path / "start")
    config, said = init(export.folder, "--preset", "small", "--weights", start)
    assert config.model.num_queries == 800 and "room for the queries" in said
    ((_, *size),) = shapes(config, "train")
    height, width = BatchResize(spread=0.2).sizes(*size)[0]
    assert size[0] % 32 == 0 and 800 <= height * width * (1 / 16**2 + 1 / 32**2) < 1200


def test_the_small_preset_starts_from_imagenet_and_suits_a_cpu(init, refusal, export):
    assert "--preset dino-r18" in refusal(export.folder, "--preset", "small", "--paper-losses")
    config, said = init(export.folder, "--preset", "small")
    assert config.load_from is None and "resnet18" in config.model.backbone.init_cfg.checkpoint
    assert "no COCO weights" in said and "meant for a GPU" not in said
    assert shapes(config, "train") == shapes(config, "test") == {(3, 320, 320)}
