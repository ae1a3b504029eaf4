import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image
from scipy import ndimage

from mmdino.apis.detect.explanation import Trace, draw_traces
from mmdino.apis.drawing import Style, colour, draw_detections
from mmdino.apis.lettering import FONT
from mmdino.errors import InputError

GREY, BARE = (128, 128, 128), Style(labels=False)
BOX = [100, 100, 200, 200]


def draw(boxes, name="cell", labels=None, size=(640, 480), **options):
    labels = np.zeros(len(boxes), int) if labels is None else np.array(labels)
    corners, scores = np.array(boxes, np.float32).reshape(-1, 4), np.full(len(boxes), 0.9)
    image = Image.new("RGB", size, GREY)
    return np.asarray(
        draw_detections(image, corners, scores, labels, [name] * len(boxes), **options)
    )


def lettered(boxes, **options):
    """The pixels that labels change."""
    return (draw(boxes, **options) != draw(boxes, **options, style=BARE)).any(2)


def crowd(count, size):
    corners = np.random.default_rng(0).uniform(0, np.subtract(size, 12), (count, 2))
    return np.hstack([corners, corners + 12])


@pytest.fixture
def chinese_font(tmp_path):
    """It has one letter, a filled square, and no digits."""
    pen, builder, names = TTGlyphPen(None), FontBuilder(1000), [".notdef", "red"]
    pen.moveTo((0, 0))
    for point in (0, 800), (1000, 800), (1000, 0):
        pen.lineTo(point)
    pen.closePath()
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap({ord("红"): "red"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "red": pen.glyph()})
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.save(tmp_path / "红 Font.TTF")
    return tmp_path / "红 Font.TTF"


def test_a_name_that_the_font_lacks_goes_by_its_number():
    number = draw([BOX], "class 7", [7])
    names = "leucócito", "тромбоцит", "红细胞", "two\nlines"
    assert [(draw([BOX], name, [7]) == number).all() for name in names] == [0, 0, 1, 1]


def test_a_users_font_shows_its_script_and_leaves_the_rest_to_the_default(chinese_font):
    style = pickle.loads(pickle.dumps(Style(font=str(chinese_font))))

    def has_square(picture):
        return ndimage.binary_erosion((picture == 0).all(2), np.ones((6, 6))).any()

    assert has_square(draw([BOX], "红", style=style)) and not has_square(draw([BOX], "红"))
    for name in "cell", "红细胞":
        assert (draw([BOX], name, style=style) == draw([BOX], name)).all()


@pytest.mark.parametrize("content", [None, b"", b"<html>Not found</html>", 50_000])
def test_a_bad_font_is_refused_by_name(content, tmp_path):
    font = tmp_path / FONT.name  # Pillow would find the system's font of this name
    if content is not None:
        font.write_bytes(FONT.read_bytes()[:content] if isinstance(content, int) else content)
    with pytest.raises(InputError) as refusal:
        Style(font=font)
    assert str(font) in str(refusal.value)


def test_text_has_the_contrast_that_wcag_asks_on_every_classes_colour():
    def luminance(pixels):
        value = np.asarray(pixels) / 255
        linear = np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722] + 0.05

    for label in range(144):  # after which the colours repeat
        tag = draw([[0, 20, 60, 39]], "██", [label], (80, 40))[8:18, :20]
        ratios = luminance(tag) / luminance(colour(label))
        assert max(ratios.max(), 1 / ratios.min()) >= 4.5


def test_without_labels_only_the_outline_is_drawn():
    expected = np.full((480, 640, 3), GREY)
    assert (draw([]) == expected).all()
    expected[100:201, 100:201], expected[102:199, 102:199] = colour(0), GREY
    assert (draw([BOX], style=BARE) == expected).all()


def test_the_best_of_a_pile_keep_their_labels_whole():
    pile = [np.add(BOX, [3 * step, 0, 3 * step, 0]) for step in range(5)]
    picture, best = draw(pile, labels=range(5)), lettered(pile[:1])
    assert best.any() and (picture[best] == draw(pile[:1])[best]).all()
    assert not lettered(pile, labels=range(5))[:100, 160:].any()


@pytest.mark.parametrize("box", [[0, 0, 10, 10], [630, 470, 640, 480], [-50, -50, 700, 500]])
def test_a_label_at_an_edge_is_whole_and_does_not_hide_a_small_object(box):
    label = lettered([box])
    assert label.sum() >= 0.75 * lettered([BOX]).sum()
    assert box[0] < 0 or not label[box[1] : box[3], box[0] : box[2]].any()


def test_labels_in_a_crowd_never_touch_and_leave_the_image_in_view():
    boxes = crowd(3000, (1920, 1080))
    labels = ndimage.binary_closing(lettered(boxes, size=(1920, 1080)), np.ones((5, 5)))
    heights = [rows.stop - rows.start for rows, _ in ndimage.find_objects(ndimage.label(labels)[0])]
    assert len(heights) > 100 and max(heights) <= 14 and labels.mean() < 0.16


def test_text_and_lines_suit_each_box_of_a_large_image():
    def sizes(side):
        box, size = [[500, 500, 500 + side, 500 + side]], (3840, 2160)
        line = (draw(box, size=size, style=BARE)[500 + side // 2, :515] != GREY).any(1).sum()
        return lettered(box, size=size).any(1).sum(), line

    (small_text, thin), (large_text, thick) = sizes(40), sizes(1000)
    assert small_text < 20 and large_text > 60 and 1 <= thin <= 2 and thick >= 8


def test_threads_draw_what_one_does():
    def picture(number):
        return draw(crowd(20, (640, 480)), f"cell {number % 8}", range(20)).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(picture, range(16))) == list(map(picture, range(16)))


@pytest.mark.parametrize("width", [640, 160])
def test_an_explanations_legend_has_each_boxs_colour(width):
    corners = torch.tensor([[0.1 + 0.05 * step, 0.1, 0.9, 0.5] for step in range(7)])
    found = Trace(0, 0.9, corners, torch.zeros(0, 3), has_anchor=True)
    pixels = np.zeros((640, width, 3), np.uint8)
    picture = np.asarray(draw_traces(pixels, [found], ["cell"], BARE))
    of_boxes = set(map(tuple, picture[200].tolist())) - {(0, 0, 0)}
    assert len(of_boxes) == 7 and of_boxes <= set(map(tuple, picture[560:].reshape(-1, 3).tolist()))
    assert not picture[:30].any() and np.asarray(draw_traces(pixels, [found], ["cell"]))[:30].any()
