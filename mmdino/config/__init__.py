"""From a config's dicts to built parts, and configs as text."""

from mmdino.config.options import checked
from mmdino.config.slots import Slot

__all__ = ["Slot", "checked"]
