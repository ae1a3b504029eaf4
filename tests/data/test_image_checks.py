import cv2
import mmcv
import numpy as np
import pytest
from mmcv.transforms import LoadImageFromFile
from PIL import Image

from mmdino.data import image_checks
from mmdino.data.decoding import ORIENTATION
from mmdino.data.image_checks import Expected, check_images, inspect_images

SIZE = 64, 48
FORMATS = ["jpg", "png", "bmp", "tif", "webp", "ppm", "tga", "gif", "jp2"]


@pytest.fixture
def picture():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8))


def check(path, size=SIZE, **options):
    return check_images([Expected(str(path), size)], **options)


@pytest.mark.parametrize("suffix", FORMATS)
def test_whole_files_pass_and_cut_ones_are_named(picture, tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    assert check(path).problems == [f"1 image missing: {path}."]
    picture.save(path)
    whole = path.read_bytes()
    for content in (whole, whole + b"a phone's video"):
        path.write_bytes(content)
        assert check(path) == ([], [], set())
    for content in (whole[: len(whole) // 2], b""):
        path.write_bytes(content)
        assert check(path).problems == [f"1 image empty, cut short or not an image: {path}."]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", [1, 6, 8])
def test_the_size_that_passes_is_the_one_that_training_loads(
    picture, tmp_path, suffix, orientation
):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[ORIENTATION] = orientation
    picture.save(path, exif=exif)
    loaded = mmcv.imfrombytes(path.read_bytes()).shape[1::-1]
    assert not check(path, loaded).problems
    assert str(path) in check(path, loaded[::-1]).problems[0]


def test_causes_of_a_wrong_size(picture, tmp_path):
    path, exif = tmp_path / "a.jpg", Image.Exif()
    exif[ORIENTATION] = 6
    picture.save(path, exif=exif)
    assert "turned by EXIF" in check(path).problems[0]
    assert not check(path, applies_exif=False).problems
    assert "(48x64, not 128x96)" in check(path, (128, 96)).problems[0]
    exif[ORIENTATION] = 3
    picture.save(path, exif=exif)
    assert "EXIF turns or mirrors 1 image" in check(path).warnings[0]


def test_files_are_judged_as_the_pipelines_own_loader_reads_them(picture, tmp_path):
    grey = np.array(picture)[..., 0]
    picture.save(tmp_path / "plain.tif")
    picture.save(tmp_path / "a.tga")
    picture.save(tmp_path / "zstd.tif", compression="zstd")
    Image.fromarray(grey / np.float32(255)).save(tmp_path / "float.tif")
    cv2.imwrite(str(tmp_path / "colour float.tif"), np.float32(picture))
    paths, stock = sorted(map(str, tmp_path.iterdir())), LoadImageFromFile()
    assert check_images([Expected(path, SIZE) for path in paths]) == ([], [], set())
    outcomes = inspect_images(paths, stock)
    for path, outcome in zip(paths, outcomes, strict=True):
        loads = mmcv.imread(path) is not None
        assert outcome.size == SIZE if loads else "set its type to mmdino.LoadImage" in outcome
    assert {type(outcome) for outcome in outcomes} == {str, image_checks.Loaded}


def test_several_processes_find_what_one_does(picture, tmp_path, monkeypatch):
    picture.save(tmp_path / "0.jpg")
    images = [Expected(str(tmp_path / f"{n % 30}.jpg"), SIZE) for n in range(600)]
    alone = check_images(images)
    monkeypatch.setattr(image_checks, "SHARED_OUT", 1)
    assert check_images(images) == alone and len(alone.bad) == 29
