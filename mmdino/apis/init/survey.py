"""Check an export's splits against each other and against their images."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from mmdino.apis.init.layouts import Split
from mmdino.data.image_files import check_files, fill_in_sizes, path_of
from mmdino.data.repeats import copies_among
from mmdino.data.splitting import PARTS, HoldOut
from mmdino.errors import InputError, counted, some


@dataclass(frozen=True)
class Survey:
    splits: dict[str, Split]  # train, val, and test if there is one
    classes: tuple[str, ...]
    hold_out: HoldOut | None  # if train and val are parts of one file
    skips_bad_images: bool

    def describe(self) -> str:
        lines = []
        for name, split in self.splits.items():
            annotations, counts = split.annotations, split.annotations.counts()
            lines.append(
                f"{name}: {counted(len(annotations.images), 'image')}, "
                f"{counted(counts.total(), 'box')}, {counted(len(counts), 'class')}, from "
                f"{annotations.path} and {split.images}"
            )
            lines += [f"    {note}" for note in annotations.remarks()]
            if empty := sum(not image.boxes for image in annotations.images):
                lines.append(f"    Takes {counted(empty, 'image')} with no boxes for background.")
        counts = self.splits["train"].annotations.counts()
        listed = some([f"{name} ({counts[name]:,})" for name in self.classes], 100)
        return "\n".join(
            [*lines, f"{counted(len(self.classes), 'class')}, with training boxes: {listed}"]
        )


def survey(splits: dict[str, Split], hold_out: HoldOut, skip_bad_images: bool) -> Survey:
    """`hold_out` applies if there is no validation file."""
    train = splits["train"]
    problems = [
        problem
        for split in splits.values()
        for problem in check_files(split.annotations, str(split.images), skip_bad_images)
    ]
    if problems:
        problems.append("--skip-bad-images would leave those images out.")
    classes = tuple(train.annotations.categories)
    spellings = Counter(name.casefold() for name in classes)
    if alike := [repr(name) for name in classes if spellings[name.casefold()] > 1]:
        train.annotations.notes.append(f"These differ only in case, and stay apart: {some(alike)}.")
    for name, split in list(splits.items()):
        annotations, counts = split.annotations, split.annotations.counts()
        try:
            annotations.check_classes(classes, trained_on=False)
        except InputError as error:
            problems.append(str(error))
        if not counts and name == "test":
            train.annotations.notes.append(
                f"Left out the test split of {annotations.path}: no boxes."
            )
            del splits[name]
        elif not counts:
            problems.append(
                " ".join([f"{annotations.path} has no usable boxes.", *annotations.remarks()])
            )
        if unknown := [other for other in counts if other not in classes]:
            note = f"Will not score the classes that the training file lacks: {some(unknown)}."
            annotations.notes.append(note)
    if problems:
        raise InputError.of_all("The data cannot be used:", problems)

    for split in splits.values():
        fill_in_sizes(split.annotations, str(split.images))
    used = None
    if "val" not in splits:
        used = _keeping_copies_together(hold_out.made_usable(train.annotations), train)
        splits = _parts(train, used) | {
            name: split for name, split in splits.items() if name == "test"
        }
    _note_leaks(splits)
    return Survey(splits, classes, used, skip_bad_images)


def _files(split: Split) -> dict[Path, str]:
    """Each image's path, and its name in the annotations."""
    return {Path(path_of(x, str(split.images))): x.file for x in split.annotations.images}


def _parts(whole: Split, hold_out: HoldOut) -> dict[str, Split]:
    return {p: replace(whole, annotations=hold_out.part(whole.annotations, p)) for p in PARTS}


def _keeping_copies_together(hold_out: HoldOut, whole: Split) -> HoldOut:
    train, val = map(_files, _parts(whole, hold_out).values())
    copies = [val[path] for path in copies_among(val, train)]
    always_train = [*hold_out.always_train, *copies]
    return replace(hold_out, always_train=always_train).made_usable(whole.annotations)


def _note_leaks(splits: dict[str, Split]) -> None:
    (_, train), *others = splits.items()
    for _, split in others:
        if leaked := copies_among(_files(split), _files(train)):
            split.annotations.notes.append(
                f"Its scores will be too high: train also has {len(leaked):,} of its "
                f"{counted(len(split.annotations.images), 'image')}, byte for byte: "
                f"{some([path.name for path in leaked])}."
            )
