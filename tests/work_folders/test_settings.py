import pytest

from mmdino.engine.runs.settings import network_changes


def model(attention=None, **backbone):
    layer = {"self_attn_cfg": {"embed_dims": 256, **(attention or {})}}
    parts = {"backbone": {"type": "ResNet", **backbone}, "encoder": {"layer_cfg": layer}}
    return {"model": {"type": "mmdino.DINO", **parts}}


@pytest.mark.parametrize(
    "stated",
    [model(deep_stem=False, strides=[1, 2, 2, 2]), model({"num_points": 4, "num_heads": 8})],
)
def test_spelling_out_a_default_is_no_change(stated):
    assert network_changes(model(), stated) == network_changes(stated, model()) == []


@pytest.mark.parametrize(
    ("stated", "key"),
    [(model(style="caffe"), "backbone.style"), (model({"num_heads": 4}), "cfg.num_heads")],
)
def test_another_value_than_the_default_is_a_change(stated, key):
    for pair in ((model(), stated), (stated, model())):
        (change,) = network_changes(*pair)
        assert change.key.endswith(key)
