"""The neck's inputs and the number of levels, which follow from the backbone."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

from torch import nn

from mmdino.backbones.probing import Level, probe
from mmdino.section import Section

LEVEL_COUNTS = (
    "num_feature_levels",
    "neck.num_outs",
    "encoder.layer_cfg.self_attn_cfg.num_levels",
    "decoder.layer_cfg.cross_attn_cfg.num_levels",
)
COUNTED_NECKS = ("FPN", "PAFPN", "SimpleFeaturePyramid")  # others that take `num_outs`
USUAL_LEVELS = 4
COARSEST_STRIDE = 64  # the papers add one level of this stride to a backbone's


class NeckPlan(NamedTuple):
    config: Any  # with every count filled in
    first_map: int  # of the backbone's, that the neck reads
    levels: int


def _stated_levels(model: Section) -> tuple[str, int | None]:
    stated = {}
    for path in LEVEL_COUNTS:
        first, *rest = path.split(".")
        value = reduce(
            lambda x, key: x.get(key) if isinstance(x, Mapping) else None, rest, model.take(first)
        )
        if value is not None:
            stated[f"model.{path}"] = Section("model", {path: value}).count(path)
    if len(set(stated.values())) > 1:
        listed = ", ".join(f"{path} is {value}" for path, value in stated.items())
        raise ValueError(f"The numbers of levels differ: {listed}. Any that you omit will follow.")
    return next(iter(stated.items()), ("", None))


def _maps_of(backbone: nn.Module, needed: bool) -> list[Level]:
    try:
        return probe(backbone)
    except Exception as error:  # as from a backbone that takes one size, or runs only on a GPU
        if needed:
            raise ValueError(
                f"Cannot derive model.neck.in_channels from a trial of the backbone: {error}"
            ) from error
        return []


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
    return str(neck["type"]).removeprefix("mmdet.") == "ChannelMapper"


def plan_neck(model: Section, backbone: nn.Module, multi_scale: bool) -> NeckPlan:
    path, stated = _stated_levels(model) if multi_scale else ("", None)
    neck = model.take("neck")
    given = neck.get("in_channels") if isinstance(neck, Mapping) else []
    maps = _maps_of(backbone, needed=given is None)
    if not isinstance(neck, Mapping):  # none, or a list of necks
        return NeckPlan(neck, 0, stated or (len(maps) if maps and not neck else USUAL_LEVELS))

    neck, first = dict(neck), -1 if given is None and not multi_scale else 0
    channels = [level.channels for level in maps]
    if given is None:
        levels = _derive(neck, maps[first:], pyramid=multi_scale and stated != 1)
    elif maps and isinstance(given, list | tuple) and list(given) != channels:
        raise ValueError(
            f"model.neck.in_channels is {given}, but the backbone gives {channels}. Omit it, and "
            "it will follow."
        )
    else:
        levels = len(given) if _is_mapper(neck) else USUAL_LEVELS
    if stated and _is_mapper(neck) and stated < len(maps):
        raise ValueError(
            f"{path} is {stated}, but the backbone gives {len(maps)} maps. Choose fewer with "
            "model.backbone.out_indices."
        )
    if _is_mapper(neck) or str(neck["type"]).split(".")[-1] in COUNTED_NECKS:
        neck.setdefault("num_outs", stated or levels)
    return NeckPlan(neck, first, stated or levels)
