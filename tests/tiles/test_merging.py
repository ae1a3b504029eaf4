"""A perfect detector sees each tile's part of known boxes, and the merge must give those back."""

import numpy as np
import pytest
import torch

from mmdino.errors import InputError
from mmdino.models.tiling.grid import windows_of
from mmdino.models.tiling.merging import merge, tile_view, whole_view

IMAGE, TILE = (1500, 1100), (400, 300)


def seen(boxes, labels, whole=False, image=IMAGE, overlap=0.25, blind=()):
    windows = torch.from_numpy(windows_of(image, TILE, overlap)).float()
    boxes, labels = torch.tensor(boxes).float().view(-1, 4), torch.tensor(labels).long()
    scores = torch.full((len(boxes),), 0.9)
    views = [whole_view(windows, (boxes, scores, labels))] if whole else []
    for place in np.ndindex(windows.shape[:2]):
        low, high = windows[place][:2].repeat(2), windows[place][2:].repeat(2)
        parts = boxes.clamp(low, high) - low
        shown = (parts[:, 2:] - parts[:, :2] > 1).all(1) & (place not in blind)
        views.append(tile_view(windows, place, (parts[shown], scores[shown], labels[shown])))
    return merge(views, any_label=False)


@pytest.mark.parametrize("overlap", [0.1, 0.25, 0.5])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_every_object_is_found_once_wherever_the_seams_are(seed, whole, overlap):
    rng = np.random.default_rng(seed)
    extents = np.exp(rng.uniform(np.log(8), np.log(900), (60, 2)))
    low = rng.random((60, 2)) * (IMAGE - extents)
    boxes = np.hstack([low, low + extents])
    corners, scores, labels = seen(boxes, range(60), whole, overlap=overlap)
    assert sorted(labels.tolist()) == list(range(60)) and (scores == scores[0]).all()
    np.testing.assert_allclose(corners, boxes[labels], atol=0.01)


def test_neighbours_of_one_class_stay_apart():
    boxes = [[x, y, x + 130, y + 110] for x in range(0, 1370, 105) for y in range(0, 990, 95)]
    corners, _, _ = seen(boxes, [0] * len(boxes))
    assert sorted(corners.round().tolist()) == sorted(boxes)


def test_a_piece_whose_rest_no_tile_found_scores_less():
    box = [200, 20, 600, 100]
    assert seen([box], [0])[1].tolist() == pytest.approx([0.9])
    corners, scores, _ = seen([box], [0], blind=[(0, 1), (0, 2)])
    assert corners.round().tolist() == [[200, 20, 400, 100]] and scores.tolist() == pytest.approx(
        [0.45]
    )


def test_the_whole_image_gives_only_large_objects():
    every_tile = list(np.ndindex(9, 9))
    corners, _, _ = seen([[5, 5, 60, 60], [100, 100, 900, 800]], [0, 0], True, blind=every_tile)
    assert corners.round().tolist() == [[100, 100, 900, 800]]
    assert [len(part) for part in seen([], [], True)] == [0, 0, 0]


@pytest.mark.parametrize("image", [(400, 300), (90, 2000), (401, 301), (4053, 3037)])
def test_tiles_are_of_one_size_and_cover_the_image(image):
    windows = windows_of(image, TILE, 0.25)
    assert (windows[..., 2:] - windows[..., :2] == np.minimum(image, TILE)).all()
    assert windows[0, 0, :2].tolist() == [0, 0] and windows[-1, -1, 2:].tolist() == list(image)
    assert (windows[0, :-1, 2] - windows[0, 1:, 0] >= 99).all()
    assert (windows[:-1, 0, 3] - windows[1:, 0, 1] >= 74).all()


def test_too_many_tiles_are_refused():
    with pytest.raises(InputError, match=r"map\.tif is 30000x30000.* limit is 20,000"):
        windows_of((30_000, 30_000), (64, 64), 0.25, "map.tif")
