"""mmdet 3.3's SSD trains but cannot predict: it asks for a `loss_cls` that its head never set."""

from functools import wraps
from typing import Any

from mmdet.models import SSDHead

_stock_init = SSDHead.__init__


@wraps(_stock_init)
def _init(head: SSDHead, *args: Any, **kwargs: Any) -> None:
    _stock_init(head, *args, **kwargs)
    # Not on the class, where it would hide a loss module that a subclass sets.
    head.loss_cls = getattr(head, "loss_cls", None)


def install() -> None:
    SSDHead.__init__ = _init
