"""The command's words -> the models to compare."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mmdino import zoo
from mmdino.errors import InputError, counted, some

CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".bin", ".safetensors")


@dataclass(frozen=True)
class Entry:
    """A row of the table. Nothing of the model is read until its own process does so."""

    name: str
    source: str  # a config file, a folder or a published name
    checkpoint: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    stock: bool = False  # build stock mmdet's twin of the config, with the same weights
    precision: str = "float32"

    @property
    def has_weights(self) -> bool:
        return self.checkpoint is not None or not Path(self.source).is_file()


def _is_checkpoint(word: str) -> bool:
    return "://" in word or (word.endswith(CHECKPOINT_SUFFIXES) and not Path(word).is_dir())


def _entry(word: str) -> Entry:
    published = [*zoo.hub_models(), *zoo.published()]
    if Path(word).is_dir():
        return Entry(Path(word).resolve().name, word)
    if word in published:
        return Entry(word, word)
    try:
        path = zoo.locate(word)
    except FileNotFoundError:
        raise InputError(
            f"{word} is neither a file nor a folder, nor the name of an installed config or of a "
            f"published model ({some(published, 20)})."
        ) from None
    return Entry(path.resolve().parent.name if path.stem == "config" else path.stem, str(path))


def _with_checkpoint(entries: Sequence[Entry], word: str) -> Entry:
    if not entries or entries[-1].checkpoint or not Path(entries[-1].source).exists():
        raise InputError(
            f"The checkpoint {word} must come right after its config or work folder. "
            "`mmdino convert` makes a model folder from a checkpoint alone."
        )
    if "://" not in word and not Path(word).is_file():
        raise InputError(f"The checkpoint {word} does not exist.")
    return replace(entries[-1], checkpoint=word)


def read_entries(words: Sequence[str], names: Sequence[str] | None = None) -> list[Entry]:
    """Models that would share a name are called by the words that gave them."""
    entries: list[Entry] = []
    typed: list[str] = []
    for word in words:
        if _is_checkpoint(word):
            entries[-1:] = [_with_checkpoint(entries, word)]
            typed[-1] += f" {word}"
        else:
            entries.append(_entry(word))
            typed.append(word)
    if names is None:
        uses = Counter(entry.name for entry in entries)
        names = [e.name if uses[e.name] == 1 else t for e, t in zip(entries, typed, strict=True)]
    elif len(names) != len(entries):
        given = f"{counted(len(names), 'name')} for {counted(len(entries), 'model')}"
        raise InputError(f"--names has {given}.")
    return [replace(entry, name=name) for entry, name in zip(entries, names, strict=True)]
