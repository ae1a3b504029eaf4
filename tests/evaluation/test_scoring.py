import numpy as np
import pytest

from mmdino.data.scoring import Ranking, match, mean_ap
from mmdino.data.scoring.matching import AREAS
from tests.evaluation.boxes import CLASSES, IMAGES, by_pycocotools, random_boxes, repeated


@pytest.mark.parametrize(("seed", "limit"), [(0, 100), (1, 3), (2, 100)])
def test_precision_is_pycocotools_with_crowds_sizes_ties_and_limits(seed, limit):
    truth, detections = random_boxes(seed)
    expected = by_pycocotools(truth, detections, limit)
    assert 0.05 < mean_ap(expected[..., 0]) < 0.95
    for column, size in enumerate(AREAS):
        ranking = Ranking(truth, detections, match(truth, detections, size=size), CLASSES, limit)
        np.testing.assert_allclose(ranking.precision(), expected[..., column], atol=1e-12)


def test_a_weight_counts_as_that_many_copies_of_the_image():
    truth, detections = random_boxes(3, ties=False)
    weights = np.random.default_rng(0).multinomial(IMAGES, [1 / IMAGES] * IMAGES)
    assert {0, 1, 2} <= set(weights)
    expected = by_pycocotools(repeated(truth, weights), repeated(detections, weights))[..., 0]
    ranking = Ranking(truth, detections, match(truth, detections), CLASSES)
    np.testing.assert_allclose(ranking.precision(weights), expected, atol=1e-12)


def test_no_detections_score_nothing():
    truth, detections = random_boxes(0)
    none = detections.take(np.zeros(0, int))
    assert mean_ap(Ranking(truth, none, match(truth, none), CLASSES).average_precision()) == 0
