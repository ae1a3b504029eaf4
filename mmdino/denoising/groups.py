"""The layout of denoising slots.

An image's slots are G groups end to end. A group is M positives, one for each box, then M
negatives if it is contrastive. Slots past the image's own box count are padding.
"""

from typing import Annotated, Any

import torch
from torch import Tensor

from mmdino.config.options import (
    Bounds,
    Count,
    Options,
    at,
    check,
    checked,
    path_of,
    unscoped,
    wrong,
)

BUDGET = 1000  # self-attention costs the square of the slots


class Grouping:
    """The options of `dn_cfg.group_cfg`.

    Args:
        kinds: 2 if each box also gets a negative, and otherwise 1.
        dynamic: Whether the number of groups follows the batch's boxes.
        num_dn_queries: If so, there are as many groups as keep the positives within this.
        num_groups: If not, there are this many.
    """

    @checked()
    def __init__(
        self, kinds: int, /, dynamic: bool, num_dn_queries: Any = 100, num_groups: Any = None
    ) -> None:
        path = path_of(self)
        if dynamic and num_groups is not None:
            raise wrong(path, "num_groups", num_groups, "None unless dynamic=False")
        # A fixed count may inherit num_dn_queries from a base config, and ignores it.
        asked = num_dn_queries if dynamic else num_groups
        check(path, "num_dn_queries" if dynamic else "num_groups", asked, Count)
        self.kinds, self.fixed_groups, self.positives = kinds, num_groups, asked * dynamic
        self.budget = max(BUDGET, asked * kinds)  # the most slots of an image

    @classmethod
    def of(
        cls, path: str, config: Options, groups: int | None, contrastive: bool, budget: int | None
    ) -> "Grouping":
        """`groups` is the generator's default number of groups, or None for a dynamic one."""
        options = unscoped(config)
        if not options.setdefault("dynamic", groups is None):
            options.setdefault("num_groups", groups)
        with at(f"{path}.group_cfg"):
            grouping = cls(1 + contrastive, **options)
        if budget is not None:
            least = (grouping.fixed_groups or grouping.positives) * grouping.kinds
            check(path, "budget", budget, Annotated[int, Bounds(least)])
            grouping.budget = budget
        return grouping

    def shape(self, most_boxes: int) -> tuple[int, int, int]:
        """(groups, 2 if contrastive or else 1, the boxes that a group has room for)."""
        groups = self.fixed_groups or max(1, self.positives // max(1, most_boxes))
        return groups, self.kinds, min(most_boxes, self.budget // (groups * self.kinds))


def attention_mask(groups: int, group_size: int, matching: int, device: torch.device) -> Tensor:
    """True where a row may not see a column: a denoising slot shows only to its own group."""
    group = torch.arange(groups * group_size + matching, device=device) // max(1, group_size)
    return (group[:, None] != group) & (group < (groups if group_size else 0))
