"""Dropout, as the transformer's layers configure it."""

from typing import Literal

from mmdino.config.options import Options, Share, check, path_of, unknown


def probability_in(dropout_layer: Options | None, owner: object) -> float:
    """Of the option `dropout_layer`. DropPath is refused: packed tokens have no image axis."""
    layer, path = dict(dropout_layer or {}), f"{path_of(owner)}.dropout_layer"
    check(path, "type", layer.pop("type", "Dropout"), Literal["Dropout"])
    check(path, "drop_prob", probability := layer.pop("drop_prob", 0.0), Share)
    for key in layer.keys() - {"_scope_"}:
        raise unknown(path, key, ["type", "drop_prob"])
    return probability


def in_series(first: float, second: float) -> float:
    """The one dropout that equals two in a row."""
    return first + second - first * second
