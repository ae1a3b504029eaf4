import json
import logging
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from mmdino import Detector, zoo
from mmdino.apis.convert import cache
from mmdino.apis.detect import models
from mmdino.errors import InputError
from mmdino.models.detectors.base import SetDetector
from mmdino.utils import precision
from tests.inference.folders import write_folder
from tests.support import small_dino


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    config = small_dino(encoder__num_layers=1, decoder__num_layers=1)
    return write_folder(tmp_path_factory.mktemp("model"), config)


@pytest.fixture(scope="module")
def detector(folder):
    return Detector(folder, score_thr=0)


@pytest.fixture
def batches(monkeypatch):
    """The shape of each batch that a model is given."""
    shapes, run = [], SetDetector.run

    def watching(model, images, *args, **options):
        shapes.append(tuple(images.shape))
        return run(model, images, *args, **options)

    monkeypatch.setattr(SetDetector, "run", watching)
    return shapes


def photo(seed, size=(160, 120)):
    blots = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return np.array(Image.fromarray(blots).resize(size))


def assert_same(found, expected):
    assert found.names == expected.names
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)


def test_a_list_of_any_sources_gives_what_each_gives_alone(detector, tmp_path, batches):
    pixels = [photo(0), photo(1, (320, 240)), photo(2), photo(3, (100, 200)), photo(4)]
    expected = list(map(detector, pixels))
    for number in (0, 2):
        Image.fromarray(pixels[number]).save(tmp_path / f"{number}.png")
    sources = [tmp_path / "0.png", pixels[1], (tmp_path / "2.png").read_bytes(), *pixels[3:]]
    batches.clear()
    for found, alone in zip(detector(sources), expected, strict=True):
        assert_same(found, alone)
    assert [shape[0] for shape in batches] == [3, 1, 1] and detector([]) == []


def test_a_camera_may_reuse_its_buffer_and_is_not_read_far_ahead(detector):
    buffer, taken = photo(0), []

    def camera():
        while True:
            buffer[:] = photo(len(taken))
            taken.append(1)
            yield buffer

    results = detector.stream(camera())
    for seed in range(3):
        found = next(results)
        assert_same(found, detector(photo(seed)))
        assert (found.image == photo(seed)).all()
    assert len(taken) <= 16
    taken.clear()
    next(detector.stream(camera(), batch_size=1))
    assert len(taken) == 1


def test_a_failure_comes_in_its_turn(detector):
    def failing():
        yield photo(0)
        raise OSError("unplugged")

    for sources, error in ((failing(), OSError), ([photo(0), b"no image", photo(1)], InputError)):
        results = detector.stream(sources)
        assert_same(next(results), detector(photo(0)))
        with pytest.raises(error):
            next(results)
    kinds = [type(each) for each in detector.attempts([None, photo(0)])]
    assert kinds == [InputError, type(detector(photo(0)))]
    with pytest.raises(InputError, match="iterable of images"):
        detector.stream("photo.jpg")


def test_a_model_with_a_users_hook_gets_one_image_at_a_time(folder, batches):
    detector = Detector(folder)
    detector.model.neck.register_forward_hook(lambda *_: None)
    detector([photo(0), photo(1)])
    assert [shape[0] for shape in batches] == [1, 1]


def test_a_call_has_its_own_threshold_and_classes(folder, detector):
    every, strict = detector(photo(0)), Detector(folder, score_thr=1)
    assert not len(strict(photo(0)))
    assert_same(strict(photo(0), score_thr=float(every.scores[4])), every[:4])
    name, label = every.names[0], every.labels[0]
    for classes in (name, [name], [label]):
        assert_same(detector(photo(0), classes=classes), every[every.labels == label])
    with pytest.raises(InputError, match="no class 'zebra'"):
        detector(photo(0), classes=["zebra"])
    with pytest.raises(InputError, match="from 0 to 1"):
        detector(photo(0), score_thr=50)


def test_results_are_selected_and_become_plain_data(detector):
    found = detector(photo(0))
    rows = json.loads(json.dumps(found[[2, 0]].to_list()))
    assert rows[1] == {
        "name": found.names[0],
        "label": found.labels[0],
        "score": found.scores[0],
        "box": found.boxes[0].tolist(),
    }
    assert found[-1].boxes.shape == (1, 4) and found[:0].to_list() == []
    assert_same(found[found.names[0]], found[found.labels == found.labels[0]])
    with pytest.raises(TypeError, match="For a class"):
        found[found.names == "a"]
    assert len(found[:0]["a"]) == 0
    assert [one.names[0] for one in found] == found.names
    assert found[:0].draw().tobytes() == photo(0).tobytes()
    assert found.draw(labels=False).tobytes() != found.draw().tobytes()


def test_a_config_with_a_checkpoint(folder, detector):
    other = Detector(folder / "config.py", folder / "model.pth", score_thr=0)
    assert_same(other(photo(0)), detector(photo(0)))


def test_size_and_tiles_set_what_the_network_sees(folder, detector, batches):
    Detector(folder, size=(320, 256))(photo(0))
    assert batches == [(1, 3, 240, 320)]
    tiled, large = Detector(folder, score_thr=0, tile=(160, 120)), photo(0, (400, 120))
    batches.clear()
    found = pickle.loads(pickle.dumps(tiled))(large)
    assert batches == [(1, 3, 48, 160), (3, 3, 120, 160)]
    # What lies well inside the last tile alone is as that crop gives it.
    alone = detector(large[:, 240:])
    inner = alone[(alone.boxes[:, 0] > 45) & (alone.boxes[:, 2] - alone.boxes[:, 0] < 40)]
    gaps = np.abs(found.boxes - (inner.boxes[:, None] + [240, 0, 240, 0])).max(2).min(1)
    assert len(inner) and (gaps < 0.02).all()
    assert_same(tiled(photo(1)), detector(photo(1)))
    with pytest.raises(InputError, match="32 to 8192"):
        Detector(folder, tile=8)


def test_without_the_arithmetic_bfloat16_is_float32(folder, detector, monkeypatch, caplog):
    monkeypatch.setattr(precision, "has_bfloat16", lambda device: False)
    with caplog.at_level(logging.WARNING, "mmdino"):
        plain = Detector(folder, score_thr=0, precision="bfloat16")
    assert plain.precision == "float32" and "no bfloat16 arithmetic" in caplog.text
    assert (plain(photo(0)).scores == detector(photo(0)).scores).all()
    with pytest.raises(InputError, match="'float16'"):
        Detector(folder, precision="float16")


def test_a_hub_model_is_converted_once_for_each_revision(folder, detector, tmp_path, monkeypatch):
    sources, convert = [], models.convert

    def converting(address):
        sources.append(address)
        return convert(str(folder / "model.pth"), config=folder / "config.py")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(models, "convert", converting)
    expected = detector(photo(0))
    for revision, damaged, conversions in ("a", 0, 1), ("a", 0, 1), ("a", 1, 2), ("b", 0, 3):
        monkeypatch.setattr(cache, "fetch", lambda address, name=revision: tmp_path / name)
        for file in tmp_path.rglob("model.pth") if damaged else ():
            file.write_bytes(file.read_bytes()[:999])
        loaded = Detector("detr-r50", score_thr=0)
        assert_same(loaded(photo(0)), expected)
        assert len(sources) == conversions and loaded.weights == zoo.hub_models()["detr-r50"]
    assert len(list(tmp_path.rglob("model.pth"))) == 1
