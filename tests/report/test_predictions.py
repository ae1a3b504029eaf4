import json
import pickle
import shutil

import numpy as np
import pytest

from mmdino.apis.predictions import Predictor, find_model, read_split
from mmdino.data.scoring.records import rows_of
from mmdino.errors import InputError
from tests.exports import NAMES, Export, each
from tests.support import small_dense


@pytest.mark.parametrize("kind", ["mmdino.DINO", "stock"])
def test_predictions_are_those_of_a_test(run, tmp_path, kind):
    edits = {"test_dataloader__batch_size": 1}
    if kind == "stock":
        edits["model"] = {"_delete_": True, **small_dense("detr", bbox_head__num_classes=3)}
    run.train(**edits)
    run.test(run.work_dir, "--out", tmp_path / "out.pkl", **edits)
    tested = pickle.loads((tmp_path / "out.pkl").read_bytes())
    expected = [rows_of(type("Found", (), sample["pred_instances"])) for sample in tested]
    for source in ([run.work_dir], [run.config(**edits), run.work_dir / "epoch_1.pth"]):
        trained = find_model(*source)
        predictor, split = Predictor(trained), read_split(trained.config, trained.classes, "test")
        assert type(predictor.model).__module__.startswith("mmdet") == (kind == "stock")
        found = predictor.predict(split)
        np.testing.assert_allclose(np.column_stack(found[1:]), np.concatenate(expected), atol=1e-3)
    assert split.classes == NAMES
    assert split.truth.images.tolist() == [0, 0, 1, 1, 1, 2, 3, 3]
    assert split.truth.corners[0].tolist() == [1, 5, 15, 17]


def test_other_data_is_read_by_class_name_and_faults_are_named(run, tmp_path):
    run.train()
    trained = find_model(run.work_dir)
    other = Export(tmp_path / "other", count=2)
    other.edit(each("categories", name={"RBC": "WBC", "WBC": "RBC", "Platelets": "dust"}.get))
    other.edit(each("annotations", area=lambda _: 99))
    split = read_split(trained.config, NAMES, other.file, other.images)
    assert split.truth.labels.tolist() == [1, 0, 1, 0]
    assert set(split.truth.areas) == {99}
    assert "dust" in " ".join(split.notes)
    assert set(Predictor(trained).predict(split).labels) <= {0, 1}  # nobody labelled platelets

    with pytest.raises(InputError, match=r"lacks 2 images.*--images"):
        read_split(trained.config, NAMES, other.file)
    other.edit(each("images", width=lambda width: 2 * width))
    with pytest.raises(InputError, match="is 64x48, but its annotations are for 128x48"):
        Predictor(trained).predict(read_split(trained.config, NAMES, other.file, other.images))
    other.file.write_text(json.dumps(json.loads(other.file.read_text()) | {"annotations": []}))
    with pytest.raises(InputError, match="no box"):
        read_split(trained.config, NAMES, other.file, other.images)


def test_a_config_of_another_network_is_refused(run):
    run.train()
    config = run.config(model__positional_encoding__temperature=5)
    with pytest.raises(InputError, match="temperature was 20, and is 5"):
        find_model(config, run.work_dir / "epoch_1.pth")


def test_moved_data_is_found_by_its_new_root(run, tmp_path):
    edits = {"data_root": str(run.export.folder), "data_prefix": {"img": "images"}}
    run.train(**{f"val_dataloader__dataset__{key}": value for key, value in edits.items()})
    trained, moved = find_model(run.work_dir), shutil.move(run.export.folder, tmp_path / "moved")
    with pytest.raises(InputError, match="--data-root"):
        read_split(trained.config, NAMES)
    assert read_split(trained.config, NAMES, data_root=moved).paths[0] == f"{moved}/images/1.jpg"
