"""The faults that users meet, and how messages list things."""

import difflib
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from mmengine.logging import MessageHub


class InputError(ValueError):
    """Its message is all that a user needs, so the tools print it with no traceback."""

    @classmethod
    def of_all(cls, heading: str, problems: Collection[str]) -> "InputError":
        return cls("\n- ".join([heading, *dict.fromkeys(problems)]))


def diverged(sign: str, samples: Iterable[Any] = ()) -> FloatingPointError:
    """Says where, as far as the current runner and the samples tell."""
    hub, where = MessageHub.get_current_instance(), ""
    if hub.get_info("iter") is not None:
        where = f" in epoch {hub.get_info('epoch') + 1}, step {hub.get_info('iter') + 1} of the run"
    if paths := [sample.img_path for sample in samples if "img_path" in sample]:
        where += f", on {some(paths)}"
    return FloatingPointError(
        f"Training diverged{where}: {sign}. Lower optim_wrapper.optimizer.lr or warm it up, and "
        "go on from the last checkpoint with --resume."
    )


def some(items: Collection[object], most: int = 5) -> str:
    """The first few, with control characters in users' text made visible."""
    shown = (text if text.isprintable() else repr(text) for text in map(str, islice(items, most)))
    return ", ".join(shown) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{plural if count != 1 else ''}"


def closest(name: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    folded = {candidate.strip().casefold(): candidate for candidate in candidates}
    close = difflib.get_close_matches(name.strip().casefold(), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None
