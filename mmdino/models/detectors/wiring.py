"""Which parts a detector is made of, and how the slots that all detectors have are filled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mmdino.config.options import Count, Options, at, check, unknown, unscoped
from mmdino.config.slots import Slot
from mmdino.denoising import DenoisingGenerator
from mmdino.models.heads import SetHead
from mmdino.models.heads.detections import DetectionSettings
from mmdino.models.layers import Encoder, SinePositionalEncoding
from mmdino.models.losses import SetCriterion
from mmdino.models.matching import HungarianAssigner
from mmdino.registry import TASK_UTILS

WIDTH = "encoder.embed_dims", "encoder.layer_cfg.self_attn_cfg.embed_dims"
USUAL_WIDTH = 256
ASSIGNER = Slot(HungarianAssigner, base=HungarianAssigner, registry=TASK_UTILS)
POSITIONAL_ENCODING = Slot(SinePositionalEncoding)


@dataclass(frozen=True)
class Wiring:
    """A detector's default parts. A config's `type` can replace each.

    Args:
        encoder: Maps a pyramid to a pyramid.
        decoder: Maps queries and the pyramid to a Decoded.
        head: Maps that to predictions.
        multi_scale: Whether the transformer reads all the neck's levels, or only the last.
        facts: What any of these parts, or a part inside one, gets if it has an argument so named.
        defaults: Options of the decoder that differ from its class's own.
        criterion: Maps the predictions and the truth to losses.
    """

    encoder: type
    decoder: type
    head: type[SetHead]
    multi_scale: bool
    facts: Options = field(default_factory=dict)
    defaults: Options = field(default_factory=dict)
    criterion: type[SetCriterion] = SetCriterion

    def build_encoder(self, config: Options | None, **facts: Any) -> Any:
        slot = Slot(self.encoder, self.facts, family=Encoder)
        return slot.build(config, "model.encoder", **facts)

    def build_decoder(self, config: Options | None, **facts: Any) -> Any:
        return Slot(self.decoder, self.facts, self.defaults).build(config, "model.decoder", **facts)

    def build_head(
        self, config: Any, train_cfg: Options | None, test_cfg: Options | None, **facts: Any
    ) -> SetHead:
        with at("model.test_cfg"):
            detection = DetectionSettings(**unscoped(test_cfg))
        parts = {"criterion": self._criterion(train_cfg, facts), "detection": detection}
        ignored = {key: f"model.{key}" for key in ("train_cfg", "test_cfg")}
        slot = Slot(self.head, self.facts, base=SetHead, ignored=ignored)
        return slot.build(config, "model.bbox_head", **facts, **parts)

    def _criterion(self, train_cfg: Options | None, facts: Options) -> Callable[..., Any] | None:
        if not (options := unscoped(train_cfg)):
            return None
        known, path = ["assigner", "criterion"], "model.train_cfg"
        for key in sorted(options.keys() - known):
            raise unknown(path, key, known)
        check(path, "assigner", options.get("assigner"), Options)
        assigner = ASSIGNER.build(options["assigner"], f"{path}.assigner")
        config, facts = options.get("criterion"), {**facts, **self.facts, "assigner": assigner}
        slot = Slot(self.criterion, family=SetCriterion)
        return partial(slot.build, config, f"{path}.criterion", **facts)


def stated(model: Options, paths: tuple[str, ...]) -> dict[str, int]:
    """The counts that a model's config has at these dotted paths."""
    counts = {}
    for path in paths:
        value: Any = model
        for key in path.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is not None:
            check("model", path, value, Count)
            counts[f"model.{path}"] = value
    return counts


def width_of(model: Options) -> int:
    return next(iter(stated(model, WIDTH).values()), USUAL_WIDTH)


def build_denoising(
    config: Options | None,
    default: type[DenoisingGenerator],
    head: SetHead,
    base: type[DenoisingGenerator] = DenoisingGenerator,
) -> Any:
    """The generator that `dn_cfg` describes, or None if it is None."""
    if config is None:
        return None
    ignored = {"embed_dims": "the model's width", "num_matching_queries": "model.num_queries"}
    slot = Slot(default, family=base, base=base, ignored=ignored)
    facts = {"num_classes": head.num_classes, "embed_dims": head.embed_dims}
    return slot.build(config, "model.dn_cfg", **facts)
