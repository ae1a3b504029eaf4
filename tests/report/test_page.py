import re
import shlex
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from mmengine.logging import MMLogger

from mmdino.apis.detect import models
from mmdino.apis.report import write_report
from mmdino.apis.report.analysis import Analysis
from mmdino.apis.report.history import History, read_history
from mmdino.apis.report.page import Subject, render
from mmdino.cli.main import main
from mmdino.engine.runs.folder import WorkFolder
from mmdino.engine.runs.lock import FolderLock
from mmdino.engine.runs.record import RunRecord
from tests.evaluation.boxes import detections_of, split_of, truth_of
from tests.exports import Export
from tests.runs import files_in, scripted_validation
from tests.support import small_dense


class Page(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(content.decode())
        self.text = " ".join("".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]
        assert not any(key.startswith("on") for key, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)


def blank(path):
    return np.zeros((240, 320, 3), np.uint8)


def page_of(names, paths=None):
    """Each class is found twice, and once taken for the next."""
    places = [
        (n, label, (40 * n, 9, 40 * n + 30, 50)) for n in range(3) for label in range(len(names))
    ]
    places = sorted((label, label, box) for _, label, box in places)
    rows = [(image, (n + (box[0] == 0)) % len(names), box, 0.9) for image, n, box in places]
    split = split_of(truth_of(*places), names)
    split.paths = paths or split.paths
    subject = Subject(names[0], History(), weights=names[0], split=names[0], notes=names[:9])
    return render(subject, Analysis(split, detections_of(*rows)), blank, 9)[0]


def test_names_stay_text_and_nothing_comes_from_outside():
    names = [
        "<script>alert(1)</script>",
        '"><img src=x onerror=y>',
        r"$\frac$",
        "_a",
        "猫",
        "{{7*7}}",
    ]
    content = page_of(names, [f"<i>{n}&amp;\udcff.jpg" for n in range(len(names))])
    page = Page(content)
    assert all(page.texts.count(name) >= 4 for name in names)
    assert r"<i>0&amp;\udcff.jpg" in page.texts
    assert not page.tags & {"script", "link", "iframe"}
    assert page.links and all(link.startswith(("data:image/", "#")) for link in page.links)
    assert not re.search(rb"url\(|@import", content)


def test_a_thousand_classes_each_have_a_row_and_the_matrix_is_cut():
    content = page_of([f"kind {n}" for n in range(1000)])
    assert content.count(b'<svg class="curve"') == 1000 and len(content) < 2e6
    assert "980 others" in Page(content).texts


def log(folder, name, *lines, end="\n"):
    (folder / name).mkdir()
    text = "\n".join(f"2027/01/02 10:00:00 - mmengine - INFO - {line}" for line in lines)
    (folder / name / f"{name}.log").write_text(text + end)


def test_history_follows_resumes_and_passes_over_tests_and_half_lines(tmp_path):
    log(tmp_path, "20270101_000000", "Epoch(train) [1][ 7/25]  lr: 1e-4  loss: 99.0")
    log(
        tmp_path,
        "20270101_000001",
        "Epoch(train)  [1][10/25]  lr: 1e-4  loss: 9.0  loss_cls: 1.0  d0.loss: 5.0",
        "Epoch(val)  [1][5/8]    eta: 0:00:01",
        "Epoch(val)  [1][8/8]    coco/a b_precision: 0.9  coco/bbox_mAP: 0.1000  loss: 4.0",
        "Epoch(train)  [2][10/25]  lr: 1e-4  loss: 8.0",
        "Epoch(train)  [2][20/25]  lr: 1e-4  loss: nan",
    )
    log(tmp_path, "20270101_000002", "Epoch(test) [8/8]    coco/bbox_mAP: 0.9000")
    lines = "Epoch(train)  [2][10/25]  lr: 1e-4  loss: 7.0", "Epoch(train)  [2][20/25]  loss: 6"
    log(tmp_path, "20270101_000003", "resumed epoch: 1, iter: 25", *lines, end="")
    expected = History({10: 9, 35: 7}, {25: 4}, {("coco", "AP"): {25: 0.1}}, [25], 25)
    assert read_history(WorkFolder(tmp_path)) == expected


def test_history_of_a_loop_by_steps_with_two_validation_sets(tmp_path):
    scores = "Iter(val) [8/8]    day/coco/bbox_mAP: 0.2000  night/coco/bbox_mAP: 0.1000"
    log(tmp_path, "20270101_000000", "Iter(train) [ 50/900]  loss: 1.5e+01", scores)
    history = read_history(WorkFolder(tmp_path))
    assert history.loss == {50: 15}
    assert history.scores == {("day/coco", "AP"): {50: 0.2}, ("night/coco", "AP"): {50: 0.1}}


def test_before_the_first_checkpoint(tmp_path, capsys):
    RunRecord().write(tmp_path)
    main(["report", str(tmp_path)])
    assert "logged no step" in Page((tmp_path / "report/index.html").read_bytes()).text
    log(
        tmp_path,
        "20270101_000000",
        "Iter(train) [5/90]  loss: 9.0",
        "Iter(train) [10/90]  loss: 4.0",
    )
    main(["report", str(tmp_path)])
    text = Page((tmp_path / "report/index.html").read_bytes()).text
    assert "Not finished: 10 steps" in text and "from 9.00 to 4.00" in text
    assert "no checkpoint yet" in capsys.readouterr().out


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit):
        main(["report", *map(str, arguments)])
    return capsys.readouterr().err


def test_a_run_from_its_printed_command_to_its_moved_folder(run, tmp_path, monkeypatch, capsys):
    run.work_dir = tmp_path / "it's $MY run"
    scripted_validation(monkeypatch, [0.25])
    said = run.train(train_cfg__max_epochs=2, default_hooks__logger__interval=1)
    MMLogger.get_instance("of another process")  # or the report would go on with the run's log
    before = files_in(run.work_dir)
    lock = FolderLock(run.work_dir, "a run in progress")
    try:
        main(shlex.split(said.splitlines()[-1])[1:])
    finally:
        lock.release()
    page = run.work_dir / "report" / "index.html"
    assert f"Open {page}" in capsys.readouterr().out
    assert files_in(run.work_dir) == before | {page.relative_to(run.work_dir): page.read_bytes()}
    assert "epoch_2.pth, of step 4, on val: 4 images with 8 boxes" in Page(page.read_bytes()).text
    history = read_history(WorkFolder(run.work_dir))
    assert list(history.loss) == [1, 2, 3, 4] and list(history.main_score) == [2, 4]
    assert history.main_score[2] == 0.25

    moved, other = (
        shutil.move(run.work_dir, tmp_path / "moved"),
        Export(tmp_path / "other", count=2),
    )
    found, gone = models.weights_in, [moved / "epoch_1.pth"]  # replaced just after it was chosen
    assert not gone[0].exists()
    monkeypatch.setattr(models, "weights_in", lambda path: gone.pop() if gone else found(path))
    report = write_report(moved, split=str(other.file), images=other.images, score_thr=0)
    assert report.page == moved / "report_other_all" / "index.html"
    assert "2 of 2 images have a mistake" in Page(report.page.read_bytes()).text

    mine = {"index.html": b"mine", "notes.txt": b"mine too"}
    for name, content in mine.items():
        (other.folder / name).write_bytes(content)
    assert "is not a report of mmdino's" in refusal(capsys, moved, "--out", other.folder)
    assert "must be a folder" in refusal(capsys, moved, "--out", other.folder / "notes.txt")
    assert {name: (other.folder / name).read_bytes() for name in mine} == mine
    assert "none of val, test, train" in refusal(capsys, moved, "--split", "valid")


def test_a_stock_model_has_the_ap_that_stock_gives_it(run):
    edits = {"model": {"_delete_": True, **small_dense("detr", bbox_head__num_classes=3)}}
    run.train(**edits)
    found = write_report(run.work_dir, shown=0).analysis.detections.take(np.arange(0, 80, 7))
    boxes = [  # near some of its detections, so that the AP is not 0
        {"id": 100 + n, "image_id": int(image) + 1, "category_id": int(label) + 1, "iscrowd": 0}
        | {"bbox": [x1, y1, x2 - x1, 0.78 * (y2 - y1)], "area": 500}
        for n, (image, (x1, y1, x2, y2), label) in enumerate(
            zip(found.images, found.corners.tolist(), found.labels, strict=True)
        )
    ]
    run.export.edit(lambda content: content["annotations"].extend(boxes))
    tested = run.test(run.work_dir, test_evaluator__type="CocoMetric", **edits)
    expected = [float(value) for value in re.findall(r"coco/bbox_mAP\w*: (\S+)", tested)[:4]]
    summary = write_report(run.work_dir, split="test", shown=0).analysis.summary
    assert expected[0] > 0 and list(summary.values())[:4] == pytest.approx(expected, abs=6e-4)
