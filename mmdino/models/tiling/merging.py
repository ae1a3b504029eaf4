"""Join the detections of overlapping tiles, so that an object on a seam is found once.

Two tiles' boxes are compared within the part that the tiles share, since that is all that both saw.
So the pieces of an object that no tile holds whole are joined too.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdino.models.pairing import Scored, pair_up

LEAST_IOU = 0.5
MARGIN = 0.015  # of a tile's side: a box that ends this near its edge may go on beyond it
LARGE = 0.5  # of a tile's side: smaller objects are not taken from the view of the whole image
COARSE = 0.1  # the weight of that view's edges, beside a tile's
UNFINISHED = 0.5  # the share of its score that is left to a piece whose rest no tile found
OUTWARD = torch.tensor([-1.0, -1.0, 1.0, 1.0])


class View(NamedTuple):
    window: Tensor  # (4,) corners, in the image's pixels as all here
    corners: Tensor  # (N, 4)
    scores: Tensor
    labels: Tensor
    is_cut: Tensor  # (N, 4): whether each edge is only that of the tile
    weight: float = 1.0

    def where(self, mask: Tensor) -> "View":
        parts = self.corners[mask], self.scores[mask], self.labels[mask], self.is_cut[mask]
        return View(self.window, *parts, self.weight)

    def within(self, window: Tensor) -> tuple[Tensor, Scored]:
        """The indices of the boxes that reach into the window, and their parts in it."""
        parts = self.corners.clamp(window[:2].repeat(2), window[2:].repeat(2))
        (inside,) = (parts[:, 2:] > parts[:, :2]).all(1).nonzero(as_tuple=True)
        return inside, (parts[inside], self.scores[inside], self.labels[inside])


def tile_view(windows: Tensor, place: tuple[int, ...], found: Scored) -> View:
    """`found` is in the tile's pixels. A piece that a neighbour holds with more is left out."""
    window, (row, column), (rows, columns, _) = windows[place], place, windows.shape
    corners = found[0] + window[:2].repeat(2)
    margin = MARGIN * (window[2:] - window[:2]).repeat(2)
    has_neighbour = torch.tensor([column > 0, row > 0, column < columns - 1, row < rows - 1])
    is_cut = ((window - corners) * OUTWARD < margin) & has_neighbour
    before = windows[max(row - 1, 0), max(column - 1, 0)]
    after = windows[min(row + 1, rows - 1), min(column + 1, columns - 1)]
    # For a cut on each side: whether the box's opposite edge is inside the neighbour on that side.
    fits = (corners.roll(2, 1) - torch.cat([before[2:], after[:2]])) * OUTWARD > margin
    return View(window, corners, found[1], found[2], is_cut).where(~(is_cut & fits).any(1))


def whole_view(windows: Tensor, found: Scored) -> View:
    corners, tile = found[0], windows[0, 0, 2:]
    window = torch.cat([windows[0, 0, :2], windows[-1, -1, 2:]])
    view = View(window, *found, torch.zeros_like(corners, dtype=torch.bool), COARSE)
    return view.where((corners[:, 2:] - corners[:, :2] > LARGE * tile).any(1))


def _links(views: Sequence[View], any_label: bool) -> Iterator[tuple[float, int, int]]:
    """How sure each pair is, and the places of its two detections among those of all views."""
    windows = torch.stack([view.window for view in views])
    firsts = torch.tensor([0, *(len(view.scores) for view in views)]).cumsum(0)
    for index, view in enumerate(views):
        low = windows[:index, :2].maximum(view.window[:2])
        high = windows[:index, 2:].minimum(view.window[2:])
        for other in (high > low).all(1).nonzero().flatten().tolist():
            shared = torch.cat([low[other], high[other]])
            (own, parts), (theirs, more) = view.within(shared), views[other].within(shared)
            if len(own) and len(theirs):
                rows, columns, gains = pair_up(parts, more, LEAST_IOU, any_label)
                ends = own[rows] + firsts[index], theirs[columns] + firsts[other]
                yield from zip(gains.tolist(), ends[0].tolist(), ends[1].tolist(), strict=True)


def _objects(views: Sequence[View], any_label: bool) -> Tensor:
    """The object of each detection, from 0. Two of one view are meant as two, and stay so."""
    owners = [index for index, view in enumerate(views) for _ in range(len(view.scores))]
    groups = [{owner: place} for place, owner in enumerate(owners)]  # each by its members' views
    for _, first, second in sorted(_links(views, any_label), reverse=True):
        smaller, larger = sorted((groups[first], groups[second]), key=len)
        if smaller.keys().isdisjoint(larger):
            larger |= smaller
            for place in smaller.values():
                groups[place] = larger
    leaders = torch.tensor([next(iter(group.values())) for group in groups], dtype=torch.long)
    return leaders.unique(return_inverse=True)[1]


def merge(views: Sequence[View], any_label: bool) -> Scored:
    """Each object once, the best first. An edge is the mean of the views that saw it."""
    corners, scores, labels, is_cut = map(torch.cat, zip(*(v[1:5] for v in views), strict=True))
    if not len(scores):
        return corners, scores, labels
    objects = _objects(views, any_label)

    def gathered(values: Tensor, how: str) -> Tensor:
        index = objects.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
        blank = values.new_zeros(int(objects.max()) + 1, *values.shape[1:])
        return blank.scatter_reduce(0, index, values, how, include_self=False)

    weights = torch.cat([view.scores * view.weight for view in views])[:, None] * ~is_cut
    totals, farthest = gathered(weights, "sum"), gathered(corners * OUTWARD, "amax") * OUTWARD
    merged = torch.where(totals > 0, gathered(corners * weights, "sum") / totals, farthest)
    best = gathered(scores, "amax")
    labels = gathered(torch.where(scores == best[objects], labels, -1), "amax")
    best = torch.where((totals > 0).all(1), best, best * UNFINISHED)
    order = best.sort(descending=True, stable=True).indices
    order = order[(merged[order, 2:] >= merged[order, :2]).all(1)]
    return merged[order], best[order], labels[order]
