"""The layout of denoising slots.

An image's slots are G groups end to end. A group is M positives, one for each box, then M
negatives if it is contrastive. Slots past the image's own box count are padding.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mmdino.section import Section

BUDGET = 1000  # self-attention costs the square of the slots


@dataclass(frozen=True)
class Grouping:
    contrastive: bool
    fixed_groups: int | None
    positives: int  # with no fixed count, as many groups as keep the positives within this
    budget: int  # the most slots of an image

    @classmethod
    def read(cls, dn_cfg: Section, contrastive: bool, default_groups: int | None) -> "Grouping":
        section, contrastive = dn_cfg.child("group_cfg"), dn_cfg.flag("contrastive", contrastive)
        if not section.flag("dynamic", default_groups is None):
            section.take("num_dn_queries")  # inherited from a base config, and without effect
            groups, positives = section.count("num_groups", default_groups), 0
        elif section.take("num_groups") is not None:
            raise section.error("num_groups", "None unless dynamic=False")
        else:
            groups, positives = None, section.count("num_dn_queries", 100)
        asked = (groups or positives) * (1 + contrastive)
        return cls(
            contrastive, groups, positives, dn_cfg.count("budget", max(BUDGET, asked), asked)
        )

    def shape(self, most_boxes: int) -> tuple[int, int, int]:
        """(groups, 2 if contrastive or else 1, the boxes that a group has room for)."""
        groups = self.fixed_groups or max(1, self.positives // max(1, most_boxes))
        kinds = 1 + self.contrastive
        return groups, kinds, min(most_boxes, self.budget // (groups * kinds))


def attention_mask(groups: int, group_size: int, matching: int, device: torch.device) -> Tensor:
    """True where a row may not see a column: a denoising slot shows only to its own group."""
    group = torch.arange(groups * group_size + matching, device=device) // max(1, group_size)
    return (group[:, None] != group) & (group < (groups if group_size else 0))
