"""The neck's inputs and the number of levels, which follow from the backbone."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mmdet.models import FPN, ChannelMapper
from torch import nn

from mmdino.config.building import build_part, class_of
from mmdino.config.options import options_of
from mmdino.errors import InputError
from mmdino.models.backbones.probing import Level, levels_of, probe, try_out
from mmdino.models.necks.simple_pyramid import SimpleFeaturePyramid
from mmdino.registry import MODELS

LEVEL_COUNTS = (
    "num_feature_levels",
    "neck.num_outs",
    "encoder.layer_cfg.self_attn_cfg.num_levels",
    "decoder.layer_cfg.cross_attn_cfg.num_levels",
)
USUAL_LEVELS = 4
COARSEST_STRIDE = 64  # the papers add one level of this stride to a backbone's


class NeckPlan(NamedTuple):
    config: Any  # with every count filled in
    first_map: int  # of the backbone's, that the neck reads
    levels: int


def _agreed(stated: Mapping[str, int]) -> tuple[str, int | None]:
    if len(set(stated.values())) > 1:
        listed = ", ".join(f"{path} is {value}" for path, value in stated.items())
        raise InputError(f"The numbers of levels differ: {listed}. Any that you omit will follow.")
    return next(iter(stated.items()), ("", None))


def _derive(neck: dict[str, Any], maps: list[Level], pyramid: bool) -> int:
    """Fill in the neck's inputs, and return the number of levels that suits them."""
    neck["in_channels"] = [level.channels for level in maps]
    if not pyramid:
        return 1
    if len({level.stride for level in maps}) > 1:
        return len(maps) + (maps[-1].stride < COARSEST_STRIDE)
    if _is_mapper(neck):
        neck["type"] = "mmdino.SimpleFeaturePyramid"
    return USUAL_LEVELS


def _is_mapper(neck: Mapping[str, Any]) -> bool:
    return class_of(MODELS, neck, "model.neck") is ChannelMapper


def _takes_count(neck: Mapping[str, Any]) -> bool:
    """Whether `num_outs` is ours to fill in. Other necks with a default for it keep that."""
    kind = class_of(MODELS, neck, "model.neck")
    option = options_of(kind).get("num_outs")
    return option is not None and (
        option.default is option.empty or kind in (ChannelMapper, SimpleFeaturePyramid)
    )


def _lacks_inputs(neck: Any) -> bool:
    if not isinstance(neck, Mapping) or neck.get("in_channels") is not None:
        return False
    return "in_channels" in options_of(class_of(MODELS, neck, "model.neck"))


def _output_of(backbone: nn.Module, channels: int | None, needed: bool) -> Any:
    """None if the backbone cannot be tried, as when it takes one size or runs only on a GPU."""
    output, fault = None, "it does not give a tuple of (images, channels, height, width) maps"
    try:
        output = probe(backbone, channels)
    except Exception as error:
        fault = str(error)
    if needed and not levels_of(output):
        raise InputError(
            f"Cannot derive model.neck.in_channels from a trial of the backbone: {fault}"
        )
    return output


def _count_outputs(neck: nn.Module, config: Any, inputs: Any) -> int:
    """0 if a trial cannot tell. Each neck has its own idea of `in_channels`, so it is tried."""
    try:
        return len(levels_of(try_out(neck, inputs)))
    except Exception as error:
        given = config.get("in_channels") if isinstance(config, Mapping) else None
        channels = [level.channels for level in levels_of(inputs)]
        miscounted = isinstance(error, AssertionError | IndexError) and (
            isinstance(given, list | tuple) and len(given) != len(channels)
        )
        # The trial may also fail by its small size, or for want of a GPU, which is no fault.
        if channels and (miscounted or "channel" in str(error)):
            stated = f"in_channels is {given}" if given else "type needs other maps"
            follows = isinstance(neck, ChannelMapper | FPN) and given is not None
            raise InputError(
                f"model.neck.{stated}, but the backbone gives {channels}. "
                + ("Omit it, and it will follow." if follows else f"The neck raises {error!r}.")
            ) from error
    return 0


def build_neck(
    config: Any,
    counts: Mapping[str, int],
    backbone: nn.Module,
    multi_scale: bool,
    image_channels: int | None,
) -> tuple[nn.Module | None, NeckPlan]:
    """`counts` are the numbers of levels that the model's config states, by their keys."""
    path, stated = _agreed(counts) if multi_scale else ("", None)
    first, levels = 0, USUAL_LEVELS
    derived = _lacks_inputs(config)
    output = _output_of(backbone, image_channels, needed=derived)
    maps = levels_of(output)
    if config is None:
        return None, NeckPlan(None, 0, stated or len(maps) or USUAL_LEVELS)

    if isinstance(config, Mapping):  # and not a list of necks
        config = dict(config)
        if derived:
            first = 0 if multi_scale else -1
            levels = _derive(config, maps[first:], pyramid=multi_scale and stated != 1)
        elif _is_mapper(config) and isinstance(config["in_channels"], list | tuple):
            levels = len(config["in_channels"])
        if stated and _is_mapper(config) and stated < len(maps):
            raise InputError(
                f"{path} is {stated}, but the backbone gives {len(maps)} maps. Choose fewer with "
                "model.backbone.out_indices."
            )
        if _takes_count(config):
            config.setdefault("num_outs", stated or levels)
    neck = build_part(MODELS, config, "model.neck")
    if output is not None:
        levels = _count_outputs(neck, config, output[first:] if first else output) or levels
    return neck, NeckPlan(config, first, stated or levels)
