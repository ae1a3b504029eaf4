"""OpenCV's reader, which has an FFmpeg of its own and turns videos upright, is the oracle."""

import json
import signal
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from mmdino import Detector
from mmdino.apis.detect.report import Report
from mmdino.apis.detect.video import VideoReader
from mmdino.cli.main import main
from mmdino.errors import InputError
from tests.inference.folders import write_folder
from tests.support import small_dino


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    config = small_dino(encoder__num_layers=1, decoder__num_layers=1)
    return write_folder(tmp_path_factory.mktemp("model"), config)


@pytest.fixture
def detect(model, tmp_path, capsys):
    def run(*arguments, threshold=1):
        status, out = 0, tmp_path / "out"
        try:
            main(
                list(
                    map(str, ["detect", model, *arguments, "--out", out, "--score-thr", threshold])
                )
            )
        except SystemExit as stopped:
            status = stopped.code
        return status, "".join(capsys.readouterr()), json.loads((out / "results.json").read_text())

    return run


def film(path, times=range(0, 1000, 100), size=(96, 64), codec="libx264", x264=None, **options):
    """With `times` in milliseconds."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 10, {"x264-params": x264} if x264 else {})
        stream.width, stream.height = size
        stream.codec_context.time_base = Fraction(1, 1000)
        for number, time in enumerate(times):
            blots = np.random.default_rng(number).integers(40, 216, (2, 3, 3), np.uint8)
            frame = av.VideoFrame.from_image(Image.fromarray(blots).resize(size))
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def played(path):
    capture, frames, times = cv2.VideoCapture(str(path)), [], []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1].astype(int))
        times.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    return np.array(frames), times


def test_frames_keep_their_times_and_colours_and_have_their_own_detections(detect, model, tmp_path):
    clip = film(tmp_path / "clip.MOV", [0, 100, 150, 400, 500, 900, 1000])
    status, _, results = detect(clip, "--stride", 2, "--no-labels", threshold=0)
    assert status == 0
    places = [(image["frame"], image["time"]) for image in results["images"]]
    assert places == [(0, 0), (2, 0.15), (4, 0.5), (6, 1)]
    frames, times = played(tmp_path / "out" / "clip.mp4")
    assert times == pytest.approx([0, 0.15, 0.5, 1], abs=1e-3)
    with VideoReader(clip, 2) as reader:
        found = [Detector(model, score_thr=0)(frame.pixels) for frame in reader][2]
    scores = [box["score"] for box in results["annotations"] if box["image_id"] == 3]
    assert scores == pytest.approx(found.scores, abs=1e-4)
    assert np.abs(found.image - played(clip)[0][4]).mean() < 2
    drawn = np.array(found.draw(labels=False))
    assert np.abs(frames[2] - drawn).mean() < np.abs(frames[2] - found.image).mean()


@pytest.mark.parametrize("matrix", [(0, 1, -1, 0), (0, -1, 1, 0), (-1, 0, 0, -1)])
def test_a_phones_rotation_is_honoured(detect, tmp_path, matrix):
    clip = film(tmp_path / "phone.mp4")
    content, (a, b, c, d) = bytearray(clip.read_bytes()), (x << 16 for x in matrix)
    start = content.index(b"tkhd") + 44
    content[start : start + 20] = np.array([a, b, 0, c, d], ">i4").tobytes()
    clip.write_bytes(content)
    (status, _, results), upright = detect(clip), played(clip)[0]
    assert upright.shape[1:3] == ((96, 64) if b else (64, 96))
    assert status == 0 and results["images"][0]["height"] == upright.shape[1]
    assert np.abs(played(tmp_path / "out" / "phone.mp4")[0] - upright).mean() < 4


def test_a_mirror_is_honoured(tmp_path):
    clip = film(tmp_path / "selfie.mp4")
    plain, content = played(clip)[0][0], bytearray(clip.read_bytes())
    start = content.index(b"tkhd") + 44
    content[start : start + 4] = np.array(-1 << 16, ">i4").tobytes()
    clip.write_bytes(content)
    with VideoReader(clip) as reader:
        assert np.abs(next(iter(reader)).pixels - plain[:, ::-1]).mean() < 2


@pytest.mark.parametrize("suffix", ["mkv", "flv", "avi", "ts"])
def test_other_containers_have_true_times_and_a_cut_is_noticed(model, tmp_path, suffix):
    times = range(0, 6000, 100)
    clip = film(tmp_path / f"a.{suffix}", times, x264="bframes=2:b-adapt=0")
    with VideoReader(clip) as reader:
        assert [1000 * frame.time for frame in reader] == pytest.approx(times, abs=1)
    if suffix != "ts":  # which states no length
        clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 3])
        with pytest.raises(InputError, match=r"cut short|damaged"), VideoReader(clip) as reader:
            list(reader)


def test_a_deep_grey_video_streams_as_its_images_would(model, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 4096, (2, 64, 96), np.uint16)
    with av.open(str(clip := tmp_path / "thermal.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 10, width=96, height=64, pix_fmt="gray16le")
        for frame in pixels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray16le")))
        container.mux(stream.encode())
    detector = Detector(model, score_thr=0)
    first, second = detector.stream(clip)
    assert (first.time, second.time) == (0, 0.1)
    assert second.scores == pytest.approx(detector(pixels[1]).scores, abs=1e-4)


def test_odd_sides_become_a_usual_mp4(detect, tmp_path):
    assert detect(film(tmp_path / "odd.avi", size=(95, 63), codec="ffv1"))[0] == 0
    with av.open(str(tmp_path / "out" / "odd.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 96, 64)


def test_a_stop_leaves_a_whole_video_of_what_was_done(detect, tmp_path, monkeypatch):
    add = Report.add

    def stopping(report, *args):
        add(report, *args)
        if report.images == 4:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Report, "add", stopping)
    status, _, results = detect(film(tmp_path / "a.mp4"), film(tmp_path / "b.mp4"))
    assert status == 128 + signal.SIGTERM and len(results["images"]) == 4
    assert len(played(tmp_path / "out" / "a.mp4")[0]) == 4
    reasons = [entry["reason"] for entry in results["left_out"]]
    assert reasons == ["not reached", f"{tmp_path / 'a.mp4'} was done up to 0.40 seconds."]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.mp4", "results.json"]


def test_bad_videos_are_named_and_cost_only_themselves(detect, tmp_path):
    (folder := tmp_path / "clips").mkdir()
    good = film(folder / "good.mp4")
    whole = film(folder / "cut.mp4", range(0, 6000, 100), movflags="faststart").read_bytes()
    (folder / "cut.mp4").write_bytes(whole[: len(whole) // 2])
    (folder / "unfinished.mp4").write_bytes(good.read_bytes()[:2000])
    (folder / "list.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    status, printed, results = detect(folder, "--no-pictures")
    failed = [entry["file_name"].rpartition("/")[2] for entry in results["left_out"]]
    assert status == 1 and failed == ["cut.mp4", "list.mp4", "unfinished.mp4"]
    assert all(name in printed for name in failed)
    files = [image["file_name"] for image in results["images"]]
    assert files.count(good.as_posix()) == 10 and 0 < len(files) - 10 < 60
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["results.json"]


def test_a_video_among_photos_is_passed_over_by_name(detect, tmp_path):
    (folder := tmp_path / "roll").mkdir()
    film(folder / "live.mov")
    Image.new("RGB", (64, 48)).save(folder / "live.jpg")
    status, printed, results = detect(folder)
    assert status == 0 and len(results["images"]) == 1 and "live.mov (a video" in printed
