import subprocess
import sys
from pathlib import Path

import mmdino
from mmdino import zoo
from mmdino.registry import MODELS

PROBE = "import sys, mmdino.ops; print([name for name in sys.modules if 'mmdet.models' in name])"


def test_importing_the_op_loads_no_model_of_mmdets():
    assert subprocess.check_output([sys.executable, "-c", PROBE], text=True).strip() == "[]"


def test_each_family_recognises_its_own_model():
    for family in zoo.FAMILIES.values():
        model = zoo.load(family.config).model
        if "depth" in model.backbone:
            model.backbone.update(depth=18, base_channels=4)
        model.encoder.num_layers = model.decoder.num_layers = 1
        built = zoo.build(model)
        assert type(built) is MODELS.get(family.type)
        assert zoo.family.recognise(built.state_dict()) is family


def test_a_stored_config_may_name_a_class_by_the_module_that_it_was_in():
    assert MODELS.parent.get("mmdino.detectors.DINO") is MODELS.get("DINO")
    assert zoo.with_registered_names({"type": "mmdino.detectors.DINO"}) == {"type": "mmdino.DINO"}


def test_type_checkers_are_told_of_the_annotations():
    assert Path(mmdino.__file__).with_name("py.typed").exists()
