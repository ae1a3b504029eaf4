"""A child registry whose prefix names only its own classes.

A parent strips the prefix before it asks the child, and the child looks up bare names in its
parents. So with mmengine's own Registry, `child.X` quietly builds the parent's X.
"""

from typing import Any

from mmengine.registry import Registry

from mmdino.errors import InputError, closest, some


class StrictRegistry(Registry):
    """Bare names still fall back to the parents. A prefixed name that it lacks is an error."""

    def __init__(self, parent: Registry, scope: str, locations: list[str]) -> None:
        super().__init__(parent.name, parent=parent, scope=scope, locations=locations)
        parent.children[scope] = _KeepsPrefix(self)

    def get(self, key: str) -> Any:
        found = super().get(key)
        scope, name = self.split_scope_key(key)
        if found is not None or scope != self.scope:
            return found
        # The dump of a lazy-import config has the module that a class was in when it was written.
        if "." in name and (moved := self.module_dict.get(name.rpartition(".")[2])):
            return moved
        if "." not in name and super().get(name) is not None:
            hint = f"For the one that is not {scope}'s, write '{name}'."
        elif meant := closest(name, self.module_dict):
            hint = f"Did you mean '{scope}.{meant}'?"
        else:
            hint = f"It has {some(sorted(self.module_dict), 30)}."
        raise InputError(f"type='{key}' is not in {scope}'s {self.name} registry. {hint}")

    def __contains__(self, key: str) -> bool:
        return super().get(key) is not None


class _KeepsPrefix:
    """The child as its parent sees it. A search by scope passes through to the child itself."""

    def __init__(self, child: StrictRegistry) -> None:
        self.child = child

    def get(self, name: str) -> Any:
        return self.child.get(f"{self.child.scope}.{name}")

    def __getattr__(self, attribute: str) -> Any:
        return getattr(vars(self).get("child"), attribute)
