import hotcoco
import numpy as np
import pytest

from mmdino.apis.report.analysis import Analysis
from mmdino.apis.report.outcomes import BACKGROUND, Outcome
from mmdino.apis.report.suspects import find_suspects
from mmdino.apis.report.tables import class_rows, matrix
from mmdino.checkpoints.threshold import Threshold
from mmdino.data.scoring import mean_ap
from tests.evaluation.boxes import (
    CLASSES,
    as_coco,
    by_pycocotools,
    detections_of,
    random_boxes,
    split_of,
    truth_of,
)


def at(x, width=10):
    return x, 0, x + width, 10


def analysed(truth, detections, threshold=None, classes="abcd"):
    return Analysis(
        split_of(truth, classes), detections, threshold and Threshold(threshold, "given")
    )


def test_ap_is_pycocotools():
    truth, detections = random_boxes(4)
    expected, analysis = by_pycocotools(truth, detections), analysed(truth, detections)
    parts = [expected[..., 0], expected[0, ..., 0], expected[5, ..., 0]]
    parts += [expected[..., size] for size in (1, 2, 3)]
    assert list(analysis.summary.values()) == pytest.approx(list(map(mean_ap, parts)))
    rows = {row.name: (row.ap, row.ap50) for row in class_rows(analysis)}
    for label, name in enumerate("abc"):
        own = expected[:, label, :, 0]
        assert rows[name] == pytest.approx((own.mean(), own[0].mean()))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_lost_ap_is_that_of_another_implementation_of_tide(seed):
    truth, detections = random_boxes(seed, ties=False)
    rng = np.random.default_rng(seed)
    spread = rng.integers(0, 4, (len(truth.corners), 1)) * 150 + rng.random((len(truth.corners), 1))
    truth = truth._replace(crowds=truth.crowds & False, corners=truth.corners + spread)
    shifts = rng.integers(0, 5, (len(detections.corners), 1)) * 150
    detections = detections._replace(corners=detections.corners + shifts)
    content, results = as_coco(truth, detections)
    index = hotcoco.COCO(content)
    evaluation = hotcoco.COCOeval(index, index.load_res(results), "bbox")
    evaluation.evaluate()
    expected = evaluation.tide_errors()["delta_ap"]
    names = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")
    lost = list(analysed(truth, detections).lost.values())
    assert lost == pytest.approx([expected[name] for name in names], abs=1e-9)
    assert np.count_nonzero(lost) >= 5


HALF = 51 / 101  # the AP of perfect precision up to a recall of 0.5
WORKED = {
    # The first class has two boxes and one right detection; each case adds to it.
    "miss": ([], 1 - HALF),
    "box": ([(0, at(26), 0.8)], 1 - HALF),
    "class": ([(1, at(20), 0.4)], 1 - HALF),
    # A false detection between the two right ones leaves a precision of 2/3 for the second half.
    "duplicate": ([(0, at(1), 0.8), (0, at(20), 0.7)], (1 - HALF) / 3),
    "background": ([(0, at(70), 0.8), (0, at(20), 0.7)], (1 - HALF) / 3),
    "both": ([(0, at(46), 0.8), (0, at(20), 0.7)], (1 - HALF) / 3),
}


@pytest.mark.parametrize("kind", WORKED)
def test_lost_ap_of_worked_cases(kind):
    added, lost_by_one_class = WORKED[kind]
    truth = truth_of((0, 0, at(0)), (0, 0, at(20)), (0, 1, at(40)))
    rows = [(0, at(0), 0.9), (1, at(40), 0.5), *added]
    lost = analysed(truth, detections_of(*((0, *row) for row in rows))).lost
    assert lost == pytest.approx(dict.fromkeys(WORKED, 0) | {kind: lost_by_one_class / 2})


def test_outcomes_and_confusions_of_a_worked_case():
    boxes = [(0, at(0)), (0, at(20)), (1, at(40)), (1, at(60)), (0, at(100, 50), "crowd")]
    truth = truth_of(*((0, *box) for box in boxes), (1, 0, at(0)))
    found = {
        Outcome.RIGHT: (0, at(0), 0.9),
        Outcome.DUPLICATE: (0, at(1), 0.8),
        Outcome.CLASS: (1, at(20), 0.8),
        Outcome.LOOSE: (1, at(46), 0.7),
        Outcome.BELOW: (1, at(60), 0.5),
        Outcome.EXTRA: (2, at(80), 0.6),
        Outcome.CROWD: (0, at(110), 0.9),
    }
    detections = detections_of(*((0, *row) for row in found.values()), (1, 0, at(0), 0.9))
    analysis = analysed(truth, detections, 0.5)
    assert analysis.outcomes.of_detections.tolist() == [*found, Outcome.RIGHT]
    names = [Outcome(kind).name for kind in analysis.outcomes.of_boxes]
    assert names == ["RIGHT", "CLASS", "LOOSE", "MISSED", "CROWD", "RIGHT"]
    counts = [[cell and cell.detections for cell in row] for row in matrix(analysis).rows]
    assert counts == [[2, 1, 0, 0], [0, 0, 0, 2], [0, 0, 0, 0], [1, 1, 1, None]]
    assert analysis.rates == pytest.approx((2 / 6, 2 / 5, 4 / 11))
    rows = [(row.name, row.precision, row.recall) for row in class_rows(analysis)]
    np.testing.assert_equal(rows, [("b", 0, 0), ("a", 2 / 3, 2 / 3), ("c", 0, np.nan)])
    assert analysis.worst_images() == [0]


def test_the_matrix_adds_up_to_the_boxes_and_the_detections():
    analysis = analysed(*random_boxes(5), 0.45)
    table = np.zeros((CLASSES + 1, CLASSES + 1), int)
    for labels, count in analysis.confusions.items():
        table[labels] = count
    assert table[BACKGROUND].any() and table[:, BACKGROUND].any() and analysis.swaps()
    assert table.sum(1)[:-1].tolist() == analysis.boxes.tolist()
    assert table.sum(0)[:-1].tolist() == analysis.kept.tolist()
    assert table.diagonal()[:3] / analysis.boxes[:3] == pytest.approx(
        analysis.class_rates.recall[:3]
    )


def test_planted_label_mistakes_are_found():
    objects = [(image, place % 2, at(20 * place)) for image in range(10) for place in range(4)]
    labels = {number: [box] for number, box in enumerate(objects)}
    labels[4] = []
    labels[8] = [(2, 1, at(0))]
    labels[12] = [(3, 0, at(6))]
    labels[16].append((4, 0, at(200)))
    labels[20] *= 2
    truth = truth_of(*(box for boxes in labels.values() for box in boxes))
    detections = detections_of(*((*box, 0.9) for box in objects))
    suspects = find_suspects(analysed(truth, detections))
    images = {kind: [suspect.image for suspect in group] for kind, group in suspects.items()}
    assert images == {"unlabelled": [1], "class": [2], "box": [3], "stray": [4], "twice": [5]}
    assert not find_suspects(analysed(truth_of(*objects), detections))
