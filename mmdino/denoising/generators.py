"""Denoising query generators."""

import logging
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.models.layers import CdnQueryGenerator as StockGenerator
from mmengine.logging import print_log
from numpy.typing import NDArray
from torch import Tensor, nn

from mmdino.config.options import Amount, Bounds, Count, Options, Share, check, checked, path_of
from mmdino.config.overriding import refuse_stock_methods
from mmdino.denoising.groups import Grouping, attention_mask
from mmdino.denoising.noise import move_and_resize, move_corners
from mmdino.records import DenoisingPlan, Divisor, Pairs, Queries, Targets
from mmdino.registry import MODELS
from mmdino.utils.boxes import logit
from mmdino.utils.embedding import table_of
from mmdino.utils.runtime import upload

INSTEAD = {"label": "draw or embed", "bbox": "draw or disturb", "": "forward"}


class DenoisingGenerator(nn.Module):
    """Puts denoising queries before the matching ones. Subclasses say how labels and boxes noise.

    Noise has the shape (B, groups, positives and negatives, M).

    Args:
        num_classes: The detector supplies it.
        contrastive: Whether each box also gets a negative, which is trained as background.
        group_cfg: `dynamic=True` and `num_dn_queries`, or `dynamic=False` and `num_groups`.
        budget: The most denoising queries of an image. A fuller one has its boxes sampled.
        attention_mask: False lets the truth leak, for the paper's ablation.
        padding_in_loss: Whether an image's unused slots are trained as background.
        divisor: What divides the denoising loss on several processes.
    """

    class_parts = ("label_embedding",)
    default_groups: int | None = None
    logit_eps, unused_anchor = 1e-3, 0.5  # the second is each number of a padded slot's box
    label_embedding: nn.Embedding
    bounds: Tensor

    @checked()
    def __init__(
        self,
        relabel_probability: float,
        bounds: tuple[Sequence[float], Sequence[float]],
        /,
        num_classes: Count,
        contrastive: bool = True,
        group_cfg: Options | None = None,
        budget: Count | None = None,
        attention_mask: bool = True,
        padding_in_loss: bool = True,
        divisor: Divisor = "mean_pairs",
    ) -> None:
        """`bounds` has the four largest amounts of a positive, and those of a negative."""
        refuse_stock_methods(type(self), DenoisingGenerator, [StockGenerator], INSTEAD)
        super().__init__()
        self.num_classes, self.relabel_probability = num_classes, relabel_probability
        config = group_cfg or {}
        self.grouping = Grouping.of(path_of(self), config, self.default_groups, contrastive, budget)
        self.masked, self.padding_in_loss, self.divisor = attention_mask, padding_in_loss, divisor
        table = torch.tensor([[0.0] * 4, *map(list, bounds)], dtype=torch.float32)
        self.register_buffer("bounds", table[:, None], persistent=False)

    def embed(self, labels: Tensor) -> Tensor:
        """(B, slots) noised labels -> (B, slots, E) content."""
        return self.label_embedding(labels)

    def disturb(self, corners: Tensor, amounts: Tensor) -> Tensor:
        """(..., 4) true corners from 0 to 1, and four signed amounts -> (..., 4) noised boxes."""
        raise NotImplementedError

    def draw(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Noised labels, and four signed amounts for each.

        A positive's amounts stay within the first bounds; a negative's lie between the two.
        """
        random = torch.rand(*labels.shape, 9, device=labels.device)
        fractions, signs, relabel = random.split([4, 4, 1], -1)
        others = torch.randint(self.num_classes, labels.shape, device=labels.device)
        kinds = labels.shape[2]
        amounts = torch.lerp(self.bounds[:kinds], self.bounds[1 : kinds + 1], fractions)
        labels = others.where(relabel[..., 0] < self.relabel_probability, labels)
        return labels, amounts.copysign(signs - 0.5)

    def _choose(self, counts: Sequence[int], room: int) -> NDArray[np.int64]:
        """(B, room): the boxes to noise. A fuller image gives a fresh sample in each step."""
        chosen = np.tile(np.arange(room), (len(counts), 1))
        for image, count in enumerate(counts):
            if count > room:
                chosen[image] = torch.randperm(count, device="cpu")[:room].numpy()
                print_log(  # mmengine shows a warning once
                    f"Denoising samples {room} boxes of any image that has more, to stay within "
                    f"dn_cfg.budget, {self.grouping.budget} queries. Matching uses them all.",
                    "current",
                    logging.WARNING,
                )
        return chosen

    def forward(self, matching: Queries, targets: Targets) -> Queries:
        groups, kinds, most = shape = self.grouping.shape(max(targets.counts))
        images, device = len(targets.counts), targets.labels.device
        real = targets.real[:, :most]
        filled = upload(np.tile(real, groups * kinds), torch.bool, device)

        labels, corners = targets.labels, targets.corners
        chosen = self._choose(targets.counts, most)
        if most < labels.shape[1]:
            kept = upload(chosen, torch.int64, device)
            labels, corners = labels.gather(1, kept), corners.take_along_dim(kept[..., None], 1)
        labels, amounts = self.draw(labels[:, None, None].expand(images, *shape))
        boxes = self.disturb(corners[:, None, None], amounts).flatten(1, 3)
        # With no boxes this is empty, yet it keeps the label table in the graph, as DDP needs.
        content = self.embed(labels.flatten(1)) * filled[..., None]
        anchors = logit(
            boxes.where(filled[..., None], self.unused_anchor), self.logit_eps
        ).sigmoid()

        image, group, box = np.nonzero(np.broadcast_to(real[:, None], (images, groups, most)))
        pairs = np.stack([image, group * kinds * most + box, chosen[image, box]])
        plan = DenoisingPlan(
            slots=groups * kinds * most,
            copies=len(image) / sum(targets.counts) if most else groups,
            pairs=Pairs(*upload(pairs, torch.int64, device)[:, None]),
            negatives=len(image) * (kinds - 1),
            counted=None if self.padding_in_loss else filled,
            divisor=self.divisor,
        )
        blocked = None
        if self.masked and most:
            blocked = attention_mask(groups, kinds * most, matching.content.shape[1], device)

        def after_zeros(own: Tensor) -> Tensor:
            return torch.cat([own.new_zeros(images, plan.slots, *own.shape[2:]), own], 1)

        assert matching.anchors is not None
        return Queries(
            torch.cat([content, matching.content], 1),
            torch.cat([anchors, matching.anchors], 1),
            blocked,
            plan,
            None if matching.positions is None else after_zeros(matching.positions),
            {name: after_zeros(own) for name, own in matching.extras.items()},
        )


@MODELS.register_module()
class CdnQueryGenerator(DenoisingGenerator):
    """DINO's contrastive denoising.

    Args:
        num_classes: The detector supplies this and the next.
        embed_dims: The model's width, E.
        box_noise_scale: Each edge of a positive moves by up to this much of half the box.
        negative_noise_scale: A negative's edges move by up to this; by default twice the former.
        label_noise_scale: Twice the chance that a label is redrawn.
        generator: DenoisingGenerator's other arguments.
    """

    @checked()
    def __init__(
        self,
        num_classes: Count,
        embed_dims: Count,
        box_noise_scale: Amount = 1.0,
        negative_noise_scale: Amount | None = None,
        label_noise_scale: Annotated[float, Bounds(0, 2)] = 0.5,
        **generator: Any,
    ) -> None:
        negative = 2 * box_noise_scale if negative_noise_scale is None else negative_noise_scale
        at_least_positive = Annotated[float, Bounds(box_noise_scale)]
        check(path_of(self), "negative_noise_scale", negative, at_least_positive)
        bounds = [box_noise_scale] * 4, [negative] * 4
        super().__init__(label_noise_scale / 2, bounds, num_classes, **generator)
        self.label_embedding = nn.Embedding(num_classes, embed_dims)

    def disturb(self, corners: Tensor, amounts: Tensor) -> Tensor:
        return move_corners(corners, amounts)


@MODELS.register_module()
class RTDETRQueryGenerator(CdnQueryGenerator):
    """RT-DETR's and D-FINE's form of contrastive denoising, whose unused slots lie in a corner.

    Args:
        uncross: Whether edges that cross change places, as in D-FINE. Else that side is nearly 0.
        generator: CdnQueryGenerator's arguments.
    """

    logit_eps, unused_anchor = 1e-5, 0.0

    @checked()
    def __init__(self, uncross: bool = False, **generator: Any) -> None:
        super().__init__(**generator)
        self.uncross = uncross

    def disturb(self, corners: Tensor, amounts: Tensor) -> Tensor:
        boxes = super().disturb(corners, amounts)
        return boxes.abs() if self.uncross else boxes


@MODELS.register_module()
class DnQueryGenerator(DenoisingGenerator):
    """DN-DETR's denoising. The last channel of a query is 1 if it is a denoising one.

    Args:
        num_classes: The detector supplies this and the next.
        embed_dims: The model's width, E.
        center_noise_scale: The centre moves by up to this much of half the box.
        size_noise_scale: Width and height change by up to this share.
        label_noise_prob: The chance that a label is redrawn.
        negative_noise_factor: A negative's noise is up to this many times the positives' bounds.
        generator: DenoisingGenerator's other arguments, by default with five plain groups.
    """

    default_groups = 5

    @checked()
    def __init__(
        self,
        num_classes: Count,
        embed_dims: Count,
        center_noise_scale: Amount = 0.4,
        size_noise_scale: Amount = 0.4,
        label_noise_prob: Share = 0.2,
        negative_noise_factor: Annotated[float, Bounds(1)] = 2.0,
        **generator: Any,
    ) -> None:
        positive = [center_noise_scale] * 2 + [size_noise_scale] * 2
        bounds = positive, [negative_noise_factor * bound for bound in positive]
        defaults: dict[str, Any] = dict(
            contrastive=False, padding_in_loss=False, divisor="local_pairs"
        )
        super().__init__(label_noise_prob, bounds, num_classes, **defaults | generator)
        self.label_embedding = nn.Embedding(num_classes + 1, embed_dims - 1)

    def embed(self, labels: Tensor) -> Tensor:
        return F.pad(self.label_embedding(labels), (0, 1), value=1)

    def unknown(self) -> Tensor:
        """(1, E): the content of a query whose class is not given."""
        return F.pad(table_of(self.label_embedding)[-1:], (0, 1))

    def disturb(self, corners: Tensor, amounts: Tensor) -> Tensor:
        return move_and_resize(corners, amounts)
