"""mmengine's base class of schedulers, and the method that they define, have private names."""

from typing import Any

from mmengine.optim import _ParamScheduler


class RateSchedule(_ParamScheduler):
    """Sets each group's learning rate to its first one times `factor`, at every step."""

    def __init__(self, optimizer: Any, end: int) -> None:
        super().__init__(optimizer, "lr", end=end, by_epoch=False)

    def factor(self, step: int) -> float:
        raise NotImplementedError

    def _get_value(self) -> list[float]:
        factor = self.factor(self.last_step)
        return [rate * factor for rate in self.base_values]
