"""The one test that guards every fast path: would anything notice that a module was not called?"""

from typing import Any

from torch import Tensor, nn

from mmdino.compat.fake_tensors import FakeTensor
from mmdino.compat.module_hooks import children_of, has_global_hooks, has_hooks, parameters_of

# Subclasses of Tensor, such as quantised or sharded weights, implement only some operators. An
# export stands fake tensors in for ordinary ones.
ORDINARY_TENSORS = (nn.Parameter, Tensor, FakeTensor, type(None))


class Plain:
    """Tells whether modules compute exactly what their classes are known to compute.

    A plain module is of one of `kinds` itself, and not of a subclass. It has no hooks, its
    `forward` is not replaced, and its parameters are ordinary tensors. Pruning adds a hook and a
    parametrisation makes a subclass, so neither is plain.

    Args:
        kinds: The classes whose arithmetic the fast path reproduces.
    """

    def __init__(self, *kinds: type[nn.Module]) -> None:
        self.forwards = {kind: kind.forward for kind in kinds}

    def __call__(self, *modules: Any) -> bool:
        """Whether these, and all modules inside them, are plain."""
        return not has_global_hooks() and all(map(self._throughout, modules))

    def itself(self, module: Any) -> bool:
        """The same of one module, whatever it holds."""
        return not has_global_hooks() and self._itself(module)

    def _throughout(self, module: Any) -> bool:
        if not self._itself(module):
            return False
        return all(child is None or self._throughout(child) for child in children_of(module))

    def _itself(self, module: Any) -> bool:
        kind = type(module)
        if kind not in self.forwards or kind.forward is not self.forwards[kind]:
            return False
        if has_hooks(module) or "forward" in module.__dict__:
            return False
        return all(type(parameter) in ORDINARY_TENSORS for parameter in parameters_of(module))
