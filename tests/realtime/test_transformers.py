"""Folders that transformers saves, converted by the command, against transformers itself."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from mmdino import Detector, zoo
from mmdino.apis.convert import convert
from mmdino.cli.main import main
from mmdino.data.coco_categories import COCO_NAMES
from mmdino.errors import InputError

transformers = pytest.importorskip("transformers")
from benchmarks.transformers_models import blotches, transformers_model  # noqa: E402

NAMES = [f"dfine-{size}" for size in "nsmlx"] + ["rtdetr-r18", "rtdetrv2-r18", "rtdetrv2-r50"]


def assert_same_queries(ours, theirs, atol):
    """Near ties may change the order of queries, and the last one that is selected."""
    for mine, other in zip(ours, theirs, strict=True):
        gaps = torch.cdist(other, mine, p=torch.inf).amin(1)
        assert gaps.max() < atol < other.std(0).mean() / 100


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_the_forward_pass_is_transformers_on_a_square_and_a_rectangle(name, tmp_path):
    theirs = transformers_model(name)
    theirs.save_pretrained(tmp_path)
    converted = convert(str(tmp_path))
    (tmp_path / "model.safetensors").unlink()
    ours = zoo.build(converted.config.model, converted.state).eval()
    published = zoo.load(next(zoo.CONFIGS.glob(f"*/{name}_*"))).model
    published.backbone.init_cfg = None
    with torch.device("meta"):
        assert repr(ours) == repr(zoo.build(published))
    # The deepest of these random networks magnify float32's rounding a hundred thousand times.
    ours, theirs = ours.double(), theirs.double()
    # From 416 up, the finest level has proposals that are invalid.
    for size in [(288, 288), (192, 448)]:
        images = blotches(1, *size).double()
        expected, (logits, boxes) = theirs(images), ours(images)
        found = torch.cat([logits[-1], 20 * boxes[-1]], 2)
        assert_same_queries(found, torch.cat([expected.logits, 20 * expected.pred_boxes], 2), 1e-4)


@pytest.fixture(scope="module")
def nano():
    labels = ["person", "bicycle", "car", "motorbike", *COCO_NAMES[4:]]
    return transformers_model("dfine-n", id2label=dict(enumerate(labels)), num_queries=60)


@pytest.mark.parametrize(
    "settings", [{}, {"size": {"height": 256, "width": 416}, "do_normalize": True}], ids=str
)
@torch.no_grad()
def test_a_photo_gives_the_detections_of_transformers_with_its_image_processor(
    nano, settings, tmp_path
):
    processor = transformers.RTDetrImageProcessorPil(**settings)
    for part in (nano, processor):
        part.save_pretrained(tmp_path / "saved")
    main(["convert", str(tmp_path / "saved"), str(tmp_path / "model")])
    photo = Image.fromarray((blotches(1, 723, 901)[0] * 255).byte().permute(1, 2, 0).numpy())
    detector = Detector(tmp_path / "model", score_thr=0)
    found, outputs = detector(photo), nano(**processor(photo, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0, [photo.size[::-1]])
    assert tuple(detector.classes) == COCO_NAMES
    np.testing.assert_array_equal(
        Detector(tmp_path / "saved", score_thr=0)(photo).boxes, found.boxes
    )
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-4)
    rows = [np.c_[x["boxes"], x["labels"]] for x in (expected, vars(found))]
    assert torch.cdist(*map(torch.tensor, rows), p=torch.inf).amin(1)[:-1].max() < 0.05


def test_the_names_of_a_model_in_memory_convert_too(nano, tmp_path):
    nano.save_pretrained(tmp_path)
    saved = convert(str(tmp_path))
    (tmp_path / "model.safetensors").unlink()
    torch.save(nano.state_dict(), tmp_path / "pytorch_model.bin")
    torch.testing.assert_close(convert(str(tmp_path)).state, saved.state)
    assert "no preprocessor_config.json" in saved.assumed[0]


@pytest.mark.parametrize(
    "edit",
    [
        {"decoder_method": "discrete"},
        {"eval_size": 640},
        {"encode_proj_layers": [0]},
        {"decoder_activation_function": "mish"},
    ],
    ids=str,
)
def test_a_setting_that_changes_the_network_is_refused_by_name(nano, edit, tmp_path):
    nano.save_pretrained(tmp_path)
    file = tmp_path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | edit))
    with pytest.raises(InputError, match=next(iter(edit))):
        convert(str(tmp_path))


@pytest.mark.parametrize(
    "edit", [{"do_pad": True}, {"resample": 4}, {"size": {"longest_edge": 640}}], ids=str
)
def test_an_image_processor_that_does_not_stretch_is_refused_with_a_way_on(nano, edit, tmp_path):
    nano.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(edit))
    with pytest.raises(InputError, match=f"{next(iter(edit))}.* without preprocessor_config"):
        convert(str(tmp_path))
