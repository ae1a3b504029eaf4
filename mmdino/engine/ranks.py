"""Work that one process does for all."""

from collections.abc import Callable
from typing import Any, TypeVar

from mmengine import dist

from mmdino.errors import InputError

Result = TypeVar("Result")


def on_first_rank(work: Callable[[], Result]) -> Result:
    """Every rank gets the result, or the refusal, so that none is left waiting for another."""
    outcome: list[Any] = [None, None]
    if dist.is_main_process():
        try:
            outcome[0] = work()
        except (InputError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]
