"""Check an export's splits against each other and against their images."""

from dataclasses import dataclass, replace

from mmdino.data.image_checks import Expected, check_images
from mmdino.errors import InputError, counted, some
from mmdino.finetuning.layouts import Split
from mmdino.finetuning.splitting import hold_out

MOST_BOXES = 2500  # in an image: twice as many queries must attend to each other


@dataclass(frozen=True)
class Survey:
    splits: dict[str, Split]  # train, val, and test if there is one
    classes: tuple[str, ...]
    most_boxes: int

    def describe(self) -> str:
        lines = []
        for name, split in self.splits.items():
            annotations, counts = split.annotations, split.annotations.counts()
            lines.append(
                f"{name}: {counted(len(annotations.pictures), 'image')}, "
                f"{counted(counts.total(), 'box')}, {counted(len(counts), 'class')}, from "
                f"{annotations.path} and {split.images}"
            )
            lines += [f"    {note}" for note in annotations.notes]
        counts = self.splits["train"].annotations.counts()
        listed = some([f"{name} ({counts[name]:,})" for name in self.classes], 100)
        return "\n".join(
            [*lines, f"{counted(len(self.classes), 'class')}, with training boxes: {listed}"]
        )


def _check_images(split: Split, skip_bad: bool) -> list[str]:
    annotations = split.annotations
    paths = [str(split.images / picture.file) for picture in annotations.pictures]
    sizes = (picture.size for picture in annotations.pictures)
    findings = check_images(list(map(Expected, paths, sizes)))
    annotations.notes += findings.warnings
    if not (skip_bad and findings.problems):
        return findings.problems
    annotations.notes += [f"Left out {problem}" for problem in findings.problems]
    pairs = zip(annotations.pictures, paths, strict=True)
    annotations.pictures = [picture for picture, path in pairs if path not in findings.bad]
    split.edited = True
    return []


def survey(splits: dict[str, Split], val_share: float, skip_bad_images: bool) -> Survey:
    train = splits["train"]
    problems = [p for split in splits.values() for p in _check_images(split, skip_bad_images)]
    if problems:
        problems.append("--skip-bad-images would leave those images out.")
    classes = tuple(train.annotations.categories)
    for name, split in list(splits.items()):
        counts = split.annotations.counts()
        try:
            split.annotations.check_classes(classes, trained_on=False)
        except InputError as error:
            problems.append(str(error))
        if not counts and name == "test":
            train.annotations.notes.append(
                f"Left out {splits.pop(name).annotations.path}: no boxes."
            )
        elif not counts:
            problems.append(f"{split.annotations.path} has no usable boxes.")
        if unknown := [other for other in counts if other not in classes]:
            note = f"Will not score the classes that the training file lacks: {some(unknown)}."
            split.annotations.notes.append(note)
    fullest = max(
        (picture for split in splits.values() for picture in split.annotations.pictures),
        key=lambda picture: len(picture.boxes),
        default=None,
    )
    most_boxes = len(fullest.boxes) if fullest else 0
    if fullest and most_boxes > MOST_BOXES:
        problems.append(
            f"{fullest.file} has {most_boxes:,} boxes, and the limit is {MOST_BOXES:,}. Cut such "
            "images into tiles."
        )
    if problems:
        raise InputError.of_all("The data cannot be used:", problems)

    if "val" not in splits:
        kept, held = hold_out(train.annotations, val_share)
        held.notes.append("Held out of the training file.")
        parts = (replace(train, annotations=part, edited=True) for part in (kept, held))
        splits = dict(zip(("train", "val"), parts, strict=True)) | {
            name: split for name, split in splits.items() if name == "test"
        }
    _note_leaks(splits)
    return Survey(splits, classes, most_boxes)


def _note_leaks(splits: dict[str, Split]) -> None:
    (_, train), *others = splits.items()
    trained_on = {train.images / picture.file for picture in train.annotations.pictures}
    for _, split in others:
        pictures = split.annotations.pictures
        if leaked := [p.file for p in pictures if split.images / p.file in trained_on]:
            split.annotations.notes.append(
                f"Its scores will be too high: train also has {some(leaked)}."
            )
