"""The one test that guards every fast path: would anything notice that a module was not called?"""

from typing import Any

from torch import Tensor, nn

from mmdino.compat.fake_tensors import FakeTensor
from mmdino.compat.module_hooks import has_global_hooks, unhooked_parts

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
        return self._check(list(modules), deep=True)

    def itself(self, module: Any) -> bool:
        """The same of one module, whatever it holds."""
        return self._check([module], deep=False)

    def _check(self, waiting: list[Any], deep: bool) -> bool:
        forwards = self.forwards
        while waiting:
            module = waiting.pop()
            kind = type(module)
            if module is None:
                continue
            if kind not in forwards or kind.forward is not forwards[kind]:
                return False
            parts = unhooked_parts(module)
            if parts is None or "forward" in module.__dict__:
                return False
            for parameter in parts[0]:
                if type(parameter) not in ORDINARY_TENSORS:
                    return False
            if deep:
                waiting.extend(parts[1])
        return not has_global_hooks()
