import pytest
from mmdet import models
from mmdet import registry as stock
from mmengine.registry import DefaultScope, Registry

from mmdino import registry
from mmdino.errors import InputError
from mmdino.models.detectors import DINO
from tests.support import small_dino

OURS = [name for name, x in vars(registry).items() if name.isupper() and isinstance(x, Registry)]


@pytest.fixture(params=["mmdet", "mmdino", None])
def scope(request, monkeypatch):
    monkeypatch.setattr(DefaultScope, "_instance_dict", type(DefaultScope._instance_dict)())
    with DefaultScope.overwrite_default_scope(request.param):
        yield request.param


@pytest.mark.parametrize("name", OURS)
def test_a_name_that_only_a_parent_has_is_refused_under_our_prefix(name, scope):
    ours, parent = getattr(registry, name), getattr(stock, name)
    ours.import_from_location(), parent.import_from_location()
    lacked = min({*parent.module_dict, *parent.parent.module_dict} - {*ours.module_dict})
    for builder in (ours, parent):
        with pytest.raises(InputError, match=f"'mmdino.{lacked}' is not in .* write '{lacked}'"):
            builder.build({"type": f"mmdino.{lacked}"})
    assert ours.get(lacked) is parent.get(lacked) is not None
    assert f"mmdino.{lacked}" not in ours


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(InputError, match=r"Did you mean 'mmdino\.DNDETR'"):
        stock.MODELS.build({"type": "mmdino.DN_DETR"})


def test_bare_nested_names_resolve_in_every_scope(scope):
    model = stock.MODELS.build(small_dino(type="mmdino.DINO", data_preprocessor=None))
    assert type(model) is DINO and type(model.backbone) is models.ResNet
    assert type(model.bbox_head.loss_cls) is models.FocalLoss


def test_users_names_and_import_paths_resolve(monkeypatch):
    monkeypatch.setitem(registry.MODELS.module_dict, "Mine", dict)
    assert stock.MODELS.build({"type": "mmdino.Mine", "a": 1}) == {"a": 1}
    assert stock.MODELS.get("mmdino.models.detectors.dino.DINO") is DINO
