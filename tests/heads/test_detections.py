import pytest
import torch

from mmdino.models.heads.detections import DetectionSettings
from mmdino.records import Predictions
from tests.support import build, make_batch, scramble, small_dino

PREDICTIONS = Predictions(
    torch.tensor([[0.9, 0.8], [0.1, 0.6]]).logit()[None, None],
    torch.tensor([[0.5, 0.5, 0.5, 0.5], [0.0, 0.5, 0.2, 0.2]])[None, None],
)


@pytest.mark.parametrize(
    ("settings", "scores", "labels", "left_edges"),
    [
        ({"max_per_img": 3}, [0.9, 0.8, 0.6], [0, 1, 1], [50, 50, 0]),
        ({"max_per_img": 9, "one_label_per_box": True}, [0.9, 0.6], [0, 1], [50, 0]),
        ({"one_label_per_box": True, "clip_boxes": False}, [0.9, 0.6], [0, 1], [50, -20]),
    ],
)
def test_selection(settings, scores, labels, left_edges):
    found = DetectionSettings(**settings).select(PREDICTIONS, sigmoid=True)
    assert found.scores[0].tolist() == pytest.approx(scores)
    assert found.labels[0].tolist() == labels
    assert (200 * found.corners[0, :, 0]).tolist() == pytest.approx(left_edges)


def test_score_threshold():
    model = scramble(build(small_dino(), "mmdino.DINO")).eval()
    scores = model.predict(*make_batch())[0].pred_instances.scores
    strict = build(small_dino(test_cfg__score_thr=scores[5].item()), "mmdino.DINO").eval()
    strict.load_state_dict(model.state_dict())
    assert torch.equal(strict.predict(*make_batch())[0].pred_instances.scores, scores[:5])
