"""Refuse a subclass that overrides a method of mmdet's which our class never calls."""

from collections.abc import Mapping, Sequence

from mmdino.errors import InputError


def refuse_stock_methods(
    kind: type, ours: type, stock: Sequence[type], instead: Mapping[str, str]
) -> None:
    """Raise if `kind` has a method that a `stock` class has and `ours` lacks.

    Args:
        kind: The class being built, a subclass of `ours`.
        ours: Our counterpart of the `stock` classes.
        stock: mmdet's classes.
        instead: What to override here, by a word in the name of mmdet's method. The first word that
            fits counts, and "" fits all.
    """
    names = {name for peer in stock for name in dir(peer) if callable(getattr(peer, name, None))}
    unused = sorted(name for name in names if hasattr(kind, name) and not hasattr(ours, name))
    if unused:
        advice = (next(text for word, text in instead.items() if word in name) for name in unused)
        raise InputError.of_all(
            f"{kind.__name__} defines methods of mmdet's that mmdino never calls. If one is only a "
            "helper of your own, rename it.",
            [f"In place of {name}, override {x}." for name, x in zip(unused, advice, strict=True)],
        )
