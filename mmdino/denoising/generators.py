"""Denoising query generators."""

import logging
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.models.layers import CdnQueryGenerator as StockGenerator
from mmengine.logging import print_log
from numpy.typing import NDArray
from torch import Tensor, nn

from mmdino.boxes import logit
from mmdino.denoising.groups import Grouping, attention_mask
from mmdino.denoising.noise import move_and_resize, move_corners
from mmdino.layers.embedding import table_of
from mmdino.overriding import refuse_stock_methods
from mmdino.records import DenoisingPlan, Divisor, Pairs, Queries, Targets
from mmdino.registry import MODELS
from mmdino.runtime import upload
from mmdino.section import Section

LOGIT_EPS = 1e-3
INSTEAD = {"label": "draw or embed", "bbox": "draw or disturb", "": "forward"}


class DenoisingGenerator(nn.Module):
    """Puts denoising queries before the matching ones. Subclasses say how labels and boxes noise.

    Noise has the shape (B, groups, positives and negatives, M).
    """

    label_embedding: nn.Embedding
    bounds: Tensor

    def __init__(
        self,
        num_classes: int,
        grouping: Grouping,
        relabel_probability: float,
        positive_bounds: Sequence[float],
        negative_bounds: Sequence[float],
        options: Section,
        padding_in_loss: bool,
        divisor: Divisor,
    ) -> None:
        refuse_stock_methods(type(self), DenoisingGenerator, [StockGenerator], INSTEAD)
        super().__init__()
        self.num_classes, self.grouping = num_classes, grouping
        self.relabel_probability = relabel_probability
        self.masked = options.flag("attention_mask", True)
        self.padding_in_loss = options.flag("padding_in_loss", padding_in_loss)
        self.divisor = options.choice("divisor", *dict.fromkeys([divisor, *get_args(Divisor)]))
        options.close()
        bounds = torch.tensor([[0.0] * 4, list(positive_bounds), list(negative_bounds)])
        self.register_buffer("bounds", bounds[:, None], persistent=False)

    def embed(self, labels: Tensor) -> Tensor:
        return self.label_embedding(labels)

    def disturb(self, corners: Tensor, amounts: Tensor) -> Tensor:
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
            places = upload(chosen, torch.int64, device)
            labels, corners = labels.gather(1, places), corners.take_along_dim(places[..., None], 1)
        labels, amounts = self.draw(labels[:, None, None].expand(images, *shape))
        boxes = self.disturb(corners[:, None, None], amounts).flatten(1, 3)
        # With no boxes this is empty, yet it keeps the label table in the graph, as DDP needs.
        content = self.embed(labels.flatten(1)) * filled[..., None]
        anchors = (logit(boxes, LOGIT_EPS) * filled[..., None]).sigmoid()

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
        return Queries(
            torch.cat([content, matching.content], 1),
            torch.cat([anchors, matching.anchors], 1),
            blocked,
            plan,
        )


@MODELS.register_module()
class CdnQueryGenerator(DenoisingGenerator):
    """DINO's contrastive denoising. The options are `dn_cfg` in docs/configuration.md."""

    def __init__(self, num_classes: int, embed_dims: int, **dn_cfg: Any) -> None:
        options = Section("dn_cfg", dn_cfg)
        positive = options.number("box_noise_scale", 1.0)
        negative = options.number("negative_noise_scale", 2 * positive, least=positive)
        super().__init__(
            num_classes,
            Grouping.read(options, contrastive=True, default_groups=None),
            options.number("label_noise_scale", 0.5, most=2) / 2,
            [positive] * 4,
            [negative] * 4,
            options,
            padding_in_loss=True,
            divisor="mean_pairs",
        )
        self.label_embedding = nn.Embedding(num_classes, embed_dims)

    def disturb(self, corners: Tensor, amounts: Tensor) -> Tensor:
        return move_corners(corners, amounts)


@MODELS.register_module()
class DnQueryGenerator(DenoisingGenerator):
    """DN-DETR's denoising. The last channel of a query is 1 if it is a denoising one."""

    def __init__(self, num_classes: int, embed_dims: int, **dn_cfg: Any) -> None:
        options = Section("dn_cfg", dn_cfg)
        centre = options.number("center_noise_scale", 0.4)
        size = options.number("size_noise_scale", 0.4)
        positive = [centre, centre, size, size]
        factor = options.number("negative_noise_factor", 2, least=1)
        super().__init__(
            num_classes,
            Grouping.read(options, contrastive=False, default_groups=5),
            options.number("label_noise_prob", 0.2, most=1),
            positive,
            [factor * bound for bound in positive],
            options,
            padding_in_loss=False,
            divisor="local_pairs",
        )
        self.label_embedding = nn.Embedding(num_classes + 1, embed_dims - 1)

    def embed(self, labels: Tensor) -> Tensor:
        return F.pad(self.label_embedding(labels), (0, 1), value=1)

    def unknown(self) -> Tensor:
        """(1, E): the content of a query whose class is not given."""
        return F.pad(table_of(self.label_embedding)[-1:], (0, 1))

    def disturb(self, corners: Tensor, amounts: Tensor) -> Tensor:
        return move_and_resize(corners, amounts)
