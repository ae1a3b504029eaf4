"""The layout of denoising slots.

An image's slots are G groups end to end. A group is M positives, one for each box, then M
negatives if it is contrastive. Slots past the image's own box count are padding.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mmdino.section import Section


@dataclass(frozen=True)
class Grouping:
    contrastive: bool
    fixed_groups: int | None
    positives: int  # with no fixed count, as many groups as keep the positives within this

    @classmethod
    def read(cls, section: Section, contrastive: bool, default_groups: int | None) -> "Grouping":
        if not section.flag("dynamic", default_groups is None):
            section.take("num_dn_queries")  # inherited from a base config, and without effect
            return cls(contrastive, section.count("num_groups", default_groups), 0)
        if section.take("num_groups") is not None:
            raise section.error("num_groups", "None unless dynamic=False")
        return cls(contrastive, None, section.count("num_dn_queries", 100))

    def shape(self, most_boxes: int) -> tuple[int, int, int]:
        """(groups, 2 if contrastive or else 1, M)."""
        groups = self.fixed_groups or max(1, self.positives // max(1, most_boxes))
        return groups, 1 + self.contrastive, most_boxes


def attention_mask(groups: int, group_size: int, matching: int, device: torch.device) -> Tensor:
    """True where a row may not see a column: a denoising slot shows only to its own group."""
    group = torch.arange(groups * group_size + matching, device=device) // max(1, group_size)
    return (group[:, None] != group) & (group < (groups if group_size else 0))
