from argparse import ArgumentTypeError

import pytest

from mmdino.cli.sizes import image_size


def test_a_size_is_a_side_or_a_width_and_a_height():
    sizes = [image_size(text) for text in ("640", "1280x720", " 32X8192 ")]
    assert sizes == [(640, 640), (1280, 720), (32, 8192)]


@pytest.mark.parametrize("text", ["", "640x", "-640", "640.5", "1x2x3", "640,480", "9" * 20])
def test_other_text_is_refused(text):
    with pytest.raises(ArgumentTypeError, match="WIDTHxHEIGHT"):
        image_size(text)


@pytest.mark.parametrize("text", ["0", "640x31", "8193x640"])
def test_a_side_past_the_limits_is_refused(text):
    with pytest.raises(ArgumentTypeError, match="32 to 8192"):
        image_size(text)
