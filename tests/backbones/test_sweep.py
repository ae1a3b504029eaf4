"""Every backbone and neck of mmdet's, cut small, through a training step and a prediction."""

import re

import pytest
import torch
from mmcv.utils.ext_loader import check_ops_exist
from mmdet.models.backbones.trident_resnet import TridentConv
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.optim import build_optim_wrapper

from mmdino.apis.benchmark.workload import make_batch
from mmdino.errors import InputError
from tests.fork import FORKED_DINO
from tests.support import CLASSES, ROOT, build, narrow_dino

LAST_THREE = {"out_indices": (1, 2, 3)}
THIN = {"base_channels": 8, "stem_channels": 8, **LAST_THREE}
GROUPED = {"depth": 50, "groups": 2, "base_width": 16, **THIN}
PVT = {"embed_dims": 8, "num_layers": [1] * 4, **LAST_THREE}
SWITCHABLE = {"conv_cfg": {"type": "ConvAWS"}, "sac": {"type": "SAC", "use_deform": True}}
SWITCHABLE |= {"stage_with_sac": (False, True, False, False)}
CSP = {"deepen_factor": 0.33, "widen_factor": 0.125}
TRIDENT = {"depth": 50, "num_stages": 3, "strides": (1, 2, 2), "dilations": (1, 1, 1), **THIN}
TRIDENT |= {"out_indices": (2,), "test_branch_idx": 0}


def hrnet_stage(branches):
    return {
        "num_modules": 1,
        "num_branches": branches,
        "block": "BASIC" if branches > 1 else "BOTTLENECK",
        "num_blocks": (1,) * branches,
        "num_channels": (4, 8, 16, 32)[:branches],
    }


BACKBONES = {
    "CSPDarknet": CSP,
    "CSPNeXt": CSP,
    "Darknet": {},
    "DetectoRS_ResNet": {"depth": 50, **SWITCHABLE, **THIN},
    "DetectoRS_ResNeXt": GROUPED,
    "EfficientNet": {"out_indices": (3, 4, 5)},
    "HourglassNet": {
        "downsample_times": 1,
        "stage_channels": (8, 8),
        "stage_blocks": (1, 1),
        "feat_channel": 16,
    },
    "HRNet": {"extra": {f"stage{count}": hrnet_stage(count) for count in range(1, 5)}},
    "MobileNetV2": {"widen_factor": 0.25, "out_indices": (2, 4, 6)},
    "PyramidVisionTransformer": PVT,
    "PyramidVisionTransformerV2": PVT,
    "RegNet": {"arch": "regnetx_400mf", **LAST_THREE},
    "Res2Net": {"depth": 50, **THIN},
    "ResNeSt": {"depth": 50, **THIN},
    "ResNet": {"depth": 18, **THIN},
    "ResNetV1d": {"depth": 18, **THIN},
    "ResNeXt": {"dcn": {"type": "DCN"}, "stage_with_dcn": (False, False, True, True), **GROUPED},
    "SSDVGG": {"depth": 11, "out_feature_indices": (14, 24)},
    "SwinTransformer": {"embed_dims": 8, "depths": (1,) * 4, "num_heads": (1,) * 4, **LAST_THREE},
    "TridentResNet": {"num_branch": 1, "trident_dilations": (1,), **TRIDENT},
}

# On a backbone that gives 16, 32 and 64 channels. A list is a chain of necks.
OUT = {"out_channels": 32}
CHANNELS = [16, 32, 64]
FPN = {"type": "FPN", "in_channels": CHANNELS, "num_outs": 3, **OUT}
RFP_BACKBONE = {"type": "DetectoRS_ResNet", "depth": 50, **THIN, "out_indices": (0, 1, 2, 3)}
NECKS = {
    "BFP": [
        FPN,
        {"in_channels": 32, "num_levels": 3, "refine_level": 1, "refine_type": "non_local"},
    ],
    "ChannelMapper": OUT,
    "CSPNeXtPAFPN": {"num_csp_blocks": 1, **OUT},
    "CTResNetNeck": {
        "in_channels": 64,
        "num_deconv_filters": (32,),
        "num_deconv_kernels": (4,),
    },
    "DilatedEncoder": {
        "in_channels": 64,
        "block_mid_channels": 8,
        "num_residual_blocks": 1,
        "block_dilations": [2],
        **OUT,
    },
    "DyHead": [FPN, {"in_channels": 32, "num_blocks": 1, **OUT}],
    "FPG": {
        "stack_times": 1,
        "paths": ["bu"],
        "inter_channels": 32,
        "skip_inds": [()] * 4,
        "norm_cfg": {"type": "BN"},
        "across_down_trans": {"type": "interpolation_conv", "kernel_size": 3},
        "across_skip_trans": {"type": "conv", "kernel_size": 1},
        **OUT,
    },
    "FPN": OUT,
    "FPN_CARAFE": OUT,
    "FPN_DropBlock": {"plugin": {"type": "DropBlock", "drop_prob": 0.1, "block_size": 1}, **OUT},
    "HRFPN": {"num_outs": 3, **OUT},
    "NASFCOS_FPN": {"num_outs": 5, "norm_cfg": {"type": "BN"}, **OUT},
    "NASFPN": {"num_outs": 5, "stack_times": 1, **OUT},
    "PAFPN": OUT,
    "RFP": {
        "in_channels": [32, 64, 128, 256],
        "num_outs": 4,
        "rfp_steps": 2,
        "aspp_out_channels": 8,
        "rfp_backbone": RFP_BACKBONE | {"rfp_inplanes": 32},
        **OUT,
    },
    "SSDNeck": [
        FPN,
        {
            "in_channels": (32,) * 3,
            "out_channels": (32,) * 4,
            "level_strides": (2,),
            "level_paddings": (1,),
        },
    ],
    "SSH": {"num_scales": 3, "out_channels": [32] * 3},
    "YOLOV3Neck": {"num_scales": 3, "in_channels": CHANNELS[::-1], "out_channels": [32] * 3},
    "YOLOXPAFPN": {"num_csp_blocks": 1, **OUT},
}
NEED_COMPILED_OPS = {"FPN_CARAFE"}


def registered(package):
    MODELS.import_from_location()
    prefix = f"mmdet.models.{package}."
    return {name for name, kind in MODELS.module_dict.items() if kind.__module__.startswith(prefix)}


def train_and_predict(config, side=64):
    model = build(config)
    model.init_weights()
    for module in model.modules():
        if isinstance(module, TridentConv):  # mmdet leaves it to a pretrained file to fill these
            torch.nn.init.kaiming_normal_(module.weight)
    wrapper = build_optim_wrapper(model, {"optimizer": {"type": "mmdino.AdamW", "lr": 1e-3}})
    parts = [part for part in (model.backbone, model.neck) if list(part.parameters())]
    before = [[weight.detach().clone() for weight in part.parameters()] for part in parts]
    sizes = [(side, side), (side - 9, side)]
    assert model.train().train_step(make_batch(0, sizes, CLASSES, 2), wrapper)["loss"].isfinite()
    for part, weights in zip(parts, before, strict=True):
        assert not all(map(torch.equal, part.parameters(), weights))
    with torch.no_grad():
        for sample in model.eval().test_step(make_batch(1, sizes, CLASSES, 2)):
            assert (
                len(sample.pred_instances) == 20 and sample.pred_instances.bboxes.isfinite().all()
            )


@pytest.mark.skipif(FORKED_DINO, reason="the fork has more of them")
def test_the_sweep_knows_all_that_are_registered():
    assert registered("backbones") == set(BACKBONES)
    assert registered("necks") == set(NECKS)


@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_trains_and_detects(name):
    config = narrow_dino()
    config.backbone = {"type": name, **BACKBONES[name]}
    train_and_predict(config)


@pytest.mark.parametrize("name", NECKS)
def test_a_neck_trains_and_detects(name):
    config, options = narrow_dino(), NECKS[name]
    if isinstance(options, list):
        config.neck = [options[0], {"type": name, **options[1]}]
    else:
        config.neck = {"type": name, **options}
    if name == "RFP":
        config.backbone = ConfigDict(RFP_BACKBONE, output_img=True)
    if name == "NASFCOS_FPN":  # which reads the last three of four maps
        config.backbone.out_indices = (0, 1, 2, 3)
    if name not in NEED_COMPILED_OPS:
        train_and_predict(config, side=128)
    elif check_ops_exist():
        pytest.skip("its op may run only on a GPU")
    else:
        with pytest.raises((NotImplementedError, InputError), match="not part of mmcv-lite"):
            train_and_predict(config)


def test_a_backbone_that_multiplies_its_batch_is_refused():
    config = narrow_dino()
    branches = {"num_branch": 3, "trident_dilations": (1, 2, 3)}
    config.backbone = {"type": "TridentResNet", **TRIDENT, **branches}
    with pytest.raises(InputError, match="maps of 6 images for a batch of 2"):
        train_and_predict(config)


def test_the_docs_list_those_that_cannot_work():
    section = (
        (ROOT / "docs/backbones.md").read_text("utf-8").split("## mmdet's")[1].split("\n## ")[0]
    )
    rows = "".join(line.split("|")[1] for line in section.splitlines() if line.startswith("| `"))
    assert {*NEED_COMPILED_OPS, "TridentResNet"} <= set(re.findall(r"`(\w+)`", rows))
