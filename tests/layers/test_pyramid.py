import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdino.models.layers.pyramid import Pyramid, unpadded_cells


@settings(max_examples=500)
@given(st.integers(1, 2000), st.floats(0, 1), st.sampled_from([1, 2, 4, 8, 14, 16, 32, 64]))
def test_unpadded_cells_are_those_of_a_resized_mask(padded, share, stride):
    pixels, cells = max(1, int(padded * share)), -(-padded // stride)
    mask = (torch.arange(padded) < pixels).float()[None, None, None]
    assert unpadded_cells(cells, padded, pixels) == F.interpolate(mask, (1, cells)).sum()


def test_padding_is_dropped_and_can_be_put_back():
    maps = [torch.randn(2, 3, 4, 6), torch.randn(2, 3, 2, 3)]
    pyramid = Pyramid.flatten(maps, (32, 48), [(32, 48), (16, 24)])
    assert pyramid.shapes == (((4, 6), (2, 3)), ((2, 3), (1, 2)))
    assert torch.equal(pyramid.tokens[30:36], maps[0][1, :, :2, :3].flatten(1).T)
    whole = torch.cat([level.flatten(2) for level in maps], 2).mT
    assert torch.equal(pyramid.pad(pyramid.tokens), whole * pyramid.unpadded[..., None])
