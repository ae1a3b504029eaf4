import errno
import json
import os
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, features

from mmdino import Detector
from mmdino.apis.detect.report import Report, category_ids
from mmdino.cli.main import main
from tests.inference.folders import NAMES, write_folder
from tests.support import small_dino

IDS = (11, 3, None, 40, 5)
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).resize(
    (80, 60)
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    config = small_dino(encoder__num_layers=1, decoder__num_layers=1)
    return write_folder(tmp_path_factory.mktemp("model"), config, category_ids=IDS)


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images").mkdir()
    return tmp_path / "images"


@pytest.fixture
def detect(model, images, tmp_path, capsys):
    """Returns the exit status, what was printed, and results.json."""

    def run(*flags):
        status, results = 0, tmp_path / "out" / "results.json"
        try:
            main(
                [
                    "detect",
                    str(model),
                    str(images),
                    "--out",
                    str(results.parent),
                    "--score-thr",
                    "0",
                    *flags,
                ]
            )
        except SystemExit as stopped:
            status = stopped.code
        return (
            status,
            "".join(capsys.readouterr()),
            results.exists() and json.loads(results.read_text()),
        )

    return run


def names(entries):
    return [Path(entry["file_name"]).name for entry in entries]


def test_every_file_is_read_or_named(detect, images, tmp_path):
    formats = {"a.jfif": "JPEG", "b.gif": None, "c.jp2": None, "d.tga": None, "no suffix": "PNG"}
    formats |= {"e.avif": None} if "avif" in features.get_supported() else {}
    for name, kind in formats.items():
        PHOTO.save(images / name, kind)
    PHOTO.convert("L").save(images / "f.pgm")
    (tmp_path / "elsewhere").mkdir()
    PHOTO.save(tmp_path / "elsewhere" / "linked.png")
    (images / "link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "loop").symlink_to(images)
    os.mkfifo(images / "pipe")
    for name in ("notes.txt", ".hidden.jpg"):
        (images / name).write_text("no image")
    status, printed, results = detect()
    assert status == 0 and sorted(names(results["images"])) == sorted(
        [*formats, "f.pgm", "linked.png"]
    )
    assert names(results["left_out"]) == [".hidden.jpg", "loop", "notes.txt", "pipe"]
    assert all(name in printed for name in names(results["left_out"]))
    assert (tmp_path / "out" / "link" / "linked.jpg").exists()


@pytest.mark.parametrize("kind", ["tif", "gif", "deep colour"])
def test_each_page_is_an_image(detect, model, images, kind):
    frames = [PHOTO.convert("L").rotate(angle).convert("RGB") for angle in (0, 90, 180)]
    if kind == "deep colour":
        cv2.imwritemulti(
            str(images / "a.tif"), [np.array(frame, np.uint16) * 16 for frame in frames]
        )
    else:
        frames[0].save(images / f"a.{kind}", save_all=True, append_images=frames[1:])
    status, _, results = detect()
    assert status == 0 and [image["page"] for image in results["images"]] == [1, 2, 3]
    detector = Detector(model, score_thr=0)
    for number, frame in enumerate(frames, 1):
        scores = [box["score"] for box in results["annotations"] if box["image_id"] == number]
        assert scores == pytest.approx(detector(frame).scores, abs=1e-5)


def test_a_failing_image_costs_only_itself(detect, images):
    for name in ("a.png", "z.png", "cut.jpg"):
        PHOTO.save(images / name)
    (images / "cut.jpg").write_bytes((images / "cut.jpg").read_bytes()[:900])
    PHOTO.resize((3000, 8)).save(images / "thin.png")
    (images / "phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    (images / "gone.png").symlink_to("absent.png")
    status, printed, results = detect()
    assert status == 1 and names(results["images"]) == ["a.png", "z.png"]
    assert sorted(names(results["left_out"])) == ["cut.jpg", "gone.png", "phone.heic", "thin.png"]
    assert all(f"- {entry['file_name']}" in printed for entry in results["left_out"])


def on_second(monkeypatch, images, owner, method, action):
    for name in "abcd":
        PHOTO.save(images / f"{name}.png")
    calls, original = [], getattr(owner, method)

    def counting(*args, **options):
        calls.append(original(*args, **options))
        if len(calls) == 2:
            action()

    monkeypatch.setattr(owner, method, counting)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_whole_results_of_what_was_done(
    detect, images, tmp_path, monkeypatch, number
):
    handler = signal.getsignal(number)
    on_second(monkeypatch, images, Report, "add", lambda: signal.raise_signal(number))
    status, printed, results = detect()
    assert status == 128 + number and "after 2 of 4 files" in printed
    assert names(results["images"]) == ["a.png", "b.png"] and len(results["annotations"]) == 40
    assert names(results["left_out"]) == ["c.png", "d.png"] and signal.getsignal(number) == handler
    assert {path.name for path in (tmp_path / "out").glob("*.jpg")} == {"a.jpg", "b.jpg"}


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC])
def test_a_failed_write_leaves_whole_files(detect, images, tmp_path, monkeypatch, code):
    def fail():
        raise OSError(code, os.strerror(code))

    on_second(monkeypatch, images, Image.Image, "save", fail)
    status, printed, results = detect()
    assert status == 1 and f"cannot write {tmp_path / 'out' / 'b.jpg'}" in printed
    # A full disk ends the command, once the images that are waiting to be written are through.
    done = [Path(name).stem for name in names(results["images"])]
    assert done == list("abcd")[: max(2, len(done)) if code == errno.ENOSPC else 4]
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"results.json"} | {f"{name}.jpg" for name in done if name != "b"}


def test_results_have_the_training_files_category_ids(detect, model, images):
    PHOTO.save(images / "a.png")
    results, ids = detect()[2], dict(zip(NAMES, (11, 3, 41, 40, 5), strict=True))
    assert {entry["name"]: entry["id"] for entry in results["categories"]} == ids
    expected = [ids[name] for name in Detector(model, score_thr=0)(PHOTO).names]
    assert [box["category_id"] for box in results["annotations"]] == expected
    assert category_ids(NAMES, None) == [0, 1, 2, 3, 4]


def test_only_the_named_classes_are_kept(detect, model, images):
    PHOTO.save(images / "a.png")
    assert "no class 'zebra'" in detect("--classes", "zebra")[1]
    names = Detector(model, score_thr=0)(PHOTO).names
    assert len(detect("--classes", names[0])[2]["annotations"]) == names.count(names[0]) < 20


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta"])
def test_a_wrong_device_is_one_line(detect, images, device):
    PHOTO.save(images / "a.png")
    status, printed, results = detect("--device", device)
    assert (status, printed.count("\n"), results) == (1, 1, False) and repr(device) in printed
