import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdino.apis.benchmark.accuracy import Accuracy, Interval, measure, resamples
from mmdino.data.scoring import Split
from tests.evaluation.boxes import CLASSES, IMAGES, random_boxes, repeated


def by_pycocotools(truth, detections):
    def entries(boxes, **fields):
        low, high = np.hsplit(boxes.corners, 2)
        fields |= {"image_id": boxes.images, "category_id": boxes.labels}
        fields |= {"bbox": np.hstack([low, high - low]), "id": np.arange(len(low)) + 1}
        rows = zip(*(values.tolist() for values in fields.values()), strict=True)
        return [dict(zip(fields, row, strict=True)) for row in rows]

    index = COCO()
    index.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(IMAGES)],
        "categories": [{"id": number} for number in range(CLASSES)],
        "annotations": entries(truth, area=truth.areas, iscrowd=truth.crowds),
    }
    index.createIndex()
    scorer = COCOeval(index, index.loadRes(entries(detections, score=detections.scores)), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats[:3]


@pytest.mark.parametrize("seed", range(2))
def test_each_resample_has_the_ap_of_pycocotools_on_duplicated_images(seed):
    truth, detections = random_boxes(seed, ties=False)
    split = Split("abcd", [""] * IMAGES, [], truth, [], [])
    accuracy = measure(split, detections, 4)
    assert accuracy[:3] == pytest.approx(by_pycocotools(truth, detections), abs=1e-12)
    expected = [
        by_pycocotools(repeated(truth, weights), repeated(detections, weights))[0]
        for weights in resamples(IMAGES, 4)
    ]
    assert len(set(expected)) == 4
    assert accuracy.resampled == pytest.approx(expected, abs=1e-12)


def test_resamples_draw_as_many_images_with_replacement():
    draws = np.array(list(resamples(50, 400)))
    assert (draws.sum(1) == 50).all()
    assert (draws == 0).mean() == pytest.approx((1 - 1 / 50) ** 50, abs=0.01)


def test_intervals_and_gaps_worked_by_hand():
    scores = np.linspace(0.2, 0.6, 41)
    assert Interval.of(np.append(scores, np.nan)) == pytest.approx((0.21, 0.59))
    assert Interval.of(np.zeros(0)) is None
    gap, interval = Accuracy(0.39, 0, 0, scores - 0.01).gap_to(Accuracy(0.4, 0, 0, scores))
    assert (gap, *interval) == pytest.approx([-0.01] * 3)
