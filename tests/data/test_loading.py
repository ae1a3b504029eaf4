import cv2
import numpy as np
import pytest
from mmcv.transforms import LoadImageFromFile
from mmdet.registry import TRANSFORMS
from PIL import Image, ImageOps, features

from mmdino.data import decoding
from mmdino.data.depth import UPPER_BITS
from mmdino.data.loading import COLOR_TYPES, LoadImage, Rendering
from mmdino.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8)
GREY, BGR = RGB[..., 0], RGB[..., ::-1]
SUFFIXES = ["jpg", "png", "bmp", "tif", "webp", "ppm", "gif", "jp2"]


def load(path, rendering=None, in_dataset=False, **options):
    loader = TRANSFORMS.build({"type": "mmdino.LoadImage", **options})
    loader.rendering = rendering or Rendering()
    return loader({"img_path": str(path)} | ({"sample_idx": 0} if in_dataset else {}))["img"]


def turning(orientation):
    exif = Image.Exif()
    exif[decoding.ORIENTATION] = orientation
    return exif


@pytest.mark.parametrize("suffix", SUFFIXES + ["avif"] * ("avif" in features.get_supported()))
@pytest.mark.parametrize("backend", ["cv2", "pillow"])
def test_an_opaque_8_bit_file_gives_exactly_mmcvs_pixels(tmp_path, suffix, backend):
    path, compared = tmp_path / f"a.{suffix}", 0
    for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "CMYK"):
        for options in ({}, {"exif": turning(6)}):
            try:
                Image.fromarray(RGB).convert(mode).save(path, **options)
            except (OSError, ValueError):  # the format has no such mode
                continue
            for color_type in (*COLOR_TYPES, "unchanged"):
                settings = {"color_type": color_type, "imdecode_backend": backend}
                try:
                    expected = LoadImageFromFile(**settings)({"img_path": str(path)})["img"]
                except (AssertionError, IndexError):
                    continue
                np.testing.assert_array_equal(load(path, **settings), expected, strict=True)
                compared += 1
    assert compared


@pytest.mark.parametrize(
    ("name", "mode"), [("a.jpg", "RGB"), ("a.png", "RGB"), ("a.png", "RGBA"), ("a.tif", "RGBA")]
)
def test_an_ordinary_file_is_decoded_once(tmp_path, monkeypatch, name, mode):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name)
    calls = []
    for owner, function in ((cv2, "imdecode"), (decoding, "from_pillow")):
        real = getattr(owner, function)
        monkeypatch.setattr(owner, function, lambda *a, real=real: calls.append(1) or real(*a))
    load(tmp_path / name)
    assert len(calls) == 1


@pytest.mark.parametrize(("name", "options"), [("a.tga", {}), ("a.tif", {"compression": "zstd"})])
def test_formats_that_only_pillow_reads(tmp_path, name, options, capfd):
    Image.fromarray(RGB).save(tmp_path / name, **options)
    np.testing.assert_array_equal(load(tmp_path / name), BGR)
    assert load(tmp_path / name, color_type="grayscale", to_float32=True).shape == GREY.shape
    assert not capfd.readouterr().err


DEEP = {
    "8 bits in 16": lambda pixels: pixels.astype(np.uint16),
    "10 bits": lambda pixels: pixels.astype(np.uint16) * 4,
    "12 bits": lambda pixels: np.round(pixels / 255 * 4095).astype(np.uint16),
    "16 bits": lambda pixels: pixels.astype(np.uint16) * 257,
    "floats to 1": lambda pixels: pixels / np.float32(255),
    "floats to 255": lambda pixels: pixels.astype(np.float64),
}


@pytest.mark.parametrize("kind", DEEP)
@pytest.mark.parametrize("pixels", [GREY, BGR], ids=["grey", "colour"])
def test_a_deep_file_gives_the_same_picture_in_8_bits(tmp_path, kind, pixels):
    deep = DEEP[kind](pixels)
    for suffix in ["tif"] + ["png", "pnm"] * (deep.dtype == np.uint16):
        cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), deep)
        np.testing.assert_array_equal(load(path), np.dstack([pixels] * 3)[..., :3])
        np.testing.assert_array_equal(load(path, color_type="unchanged"), deep)


@pytest.mark.parametrize(("low", "step", "dtype"), [(-1024, 8, "int16"), (7000, 4, "uint16")])
def test_signed_and_narrow_data_is_stretched(tmp_path, low, step, dtype):
    cv2.imwrite(str(tmp_path / "a.tif"), (low + step * GREY.astype(int)).astype(dtype))
    assert np.abs(load(tmp_path / "a.tif")[..., 0] - GREY.astype(int)).max() <= 2


def test_a_hot_pixel_or_a_nan_does_not_set_the_scale():
    grey = np.tile(GREY, (5, 5))
    for deep, stray in ((grey.astype(np.uint16) * 16, 65535), (grey / np.float32(255), np.nan)):
        deep[0, 0] = stray
        np.testing.assert_array_equal(LoadImage().render(deep)[1:, :, 0], grey[1:])


def test_an_image_of_a_data_set_is_never_scaled_by_its_own_values(tmp_path):
    cv2.imwrite(str(dark := tmp_path / "dark.png"), GREY.astype(np.uint16) * 4)
    assert np.array_equal(load(dark, Rendering((0, 4096)), in_dataset=True)[..., 0], GREY // 4)
    with pytest.warns(UserWarning, match="dark.png comes out nearly blank"):
        assert np.array_equal(load(dark, in_dataset=True)[..., 0], GREY // 64)
    cv2.imwrite(str(tmp_path / "float.tif"), np.float32(GREY))
    with pytest.raises(InputError, match=r"float\.tif .* metainfo\.pixel_range"):
        load(tmp_path / "float.tif", in_dataset=True)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("color_type", ["color", "grayscale"])
def test_the_upper_bits_are_exactly_mmcvs(tmp_path, suffix, color_type):
    cv2.imwrite(path := str(tmp_path / f"a.{suffix}"), BGR.astype(np.uint16) * 201)
    expected = LoadImageFromFile(color_type=color_type)({"img_path": path})["img"]
    assert np.array_equal(load(path, Rendering(UPPER_BITS), color_type=color_type), expected)


@pytest.mark.parametrize(
    "name", ["RGBA.png", "LA.png", "P.png", "RGBA.tif", "LA.tif", "RGBA.webp", "RGBA.tga"]
)
def test_a_transparent_file_is_put_on_white(tmp_path, name):
    image = Image.fromarray(np.dstack([RGB, GREY[::-1]]))
    image.convert(name.partition(".")[0]).save(path := tmp_path / name, lossless=True)
    stored = Image.open(path).convert("RGBA")
    expected = np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), stored))
    assert np.abs(load(path) - expected[..., 2::-1].astype(int)).max() <= 1
    if not name.endswith("tga"):
        assert np.array_equal(load(path, Rendering(on_white=False)), cv2.imread(str(path)))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_turns_a_deep_file_as_it_turns_an_8_bit_one(tmp_path, orientation):
    for name, pixels in (("8.png", GREY), ("12.png", GREY.astype(np.uint16) * 16)):
        Image.fromarray(pixels).save(tmp_path / name, exif=turning(orientation))
    np.testing.assert_array_equal(load(tmp_path / "12.png"), cv2.imread(str(tmp_path / "8.png")))
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "8.png"))
    np.testing.assert_array_equal(decoding.upright(GREY, orientation), expected)


def test_a_bad_file_is_named_or_with_ignore_empty_passed_over(tmp_path):
    for content in (b"", b"no image", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"):
        (path := tmp_path / "a.png").write_bytes(content)
        with pytest.raises(InputError, match=r"a\.png is empty, cut short or not an image"):
            load(path)
        assert LoadImage(ignore_empty=True)({"img_path": str(path)}) is None
