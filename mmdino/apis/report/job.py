"""From a run, or any trained model, to its page."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmdino import zoo
from mmdino.apis.convert.model_folder import WEIGHTS
from mmdino.apis.detect.detector import threshold_for
from mmdino.apis.detect.models import Trained, find_model
from mmdino.apis.predictions import Predictor, high_threshold
from mmdino.apis.report.advice import Advice
from mmdino.apis.report.analysis import Analysis
from mmdino.apis.report.history import History, read_history
from mmdino.apis.report.page import SIGNATURE, Subject, render
from mmdino.apis.splits import STAGES, read_split
from mmdino.checkpoints.threshold import Threshold
from mmdino.engine.runs.folder import WorkFolder
from mmdino.errors import InputError
from mmdino.models.detectors.base import SetDetector
from mmdino.utils.files import write_atomically

PAGE = "index.html"
SHOWN = 10  # pictures of each kind


class Report(NamedTuple):
    page: Path
    analysis: Analysis | None  # None for a run that has no checkpoint yet
    advice: list[Advice]
    notes: Sequence[str] = ()  # on what the figures assume or leave out


def _default_out(run: str, split: str | None) -> Path:
    """Each split has its own, so that one's page does not replace another's."""
    if split is not None and split not in STAGES:  # exports often give each split's file one name
        file = Path(split).absolute()
        split = f"{file.parent.name}_{file.stem}"
    name = "report" if split in (None, "val") else f"report_{split}"
    if Path(run).is_dir():
        return Path(run, name)
    return Path("work_dirs", f"{name}_{Path(run).name.removesuffix('.py')}")


def _check_page(page: Path) -> None:
    """The page is the only file written, and only an earlier report's may be replaced."""
    if any(folder.exists() and not folder.is_dir() for folder in page.parents):
        raise InputError(f"--out must be a folder, and {page.parent} cannot be one.")
    if page.exists() and not (page.is_file() and page.read_bytes().startswith(SIGNATURE.encode())):
        raise InputError(f"{page} is not a report of mmdino's. Name another folder as --out.")


def _awaits_checkpoint(folder: WorkFolder) -> bool:
    has_started = folder.record is not None or bool(folder.log_folders())
    has_saved = folder.record is not None and folder.record.last is not None
    return has_started and not (
        has_saved or folder.checkpoints() or (folder.path / WEIGHTS).exists()
    )


def _notes(trained: Trained, split: str) -> list[str]:
    notes = list(trained.notes)
    if split == "train":
        notes.append("These are the training images, so the scores flatter the model.")
    elif split == "val" and trained.threshold and trained.threshold.origin == "validation":
        notes.append(
            "Validation chose the threshold, and perhaps the checkpoint, on these same images. "
            "For figures to publish, report on images that it never saw."
        )
    if cut := high_threshold(trained.config.model):
        notes.append(f"The config's score_thr drops scores up to {cut:g}, which lowers AP.")
    return notes


def write_report(
    run: str | Path,
    out: Path | None = None,
    *,
    checkpoint: str | None = None,
    split: str | None = None,
    images: Path | None = None,
    data_root: Path | None = None,
    score_thr: float | None = None,
    shown: int = SHOWN,
    device: str | None = None,
) -> Report:
    """Write `index.html`. It takes no lock, so a run may be training meanwhile.

    Args:
        run: A work folder, a model folder, a published model's name, or a config.
        out: The page's folder. By default `report` in the run's.
        checkpoint: The weights of a config, or other ones than a work folder's best.
        split: "val", "test", "train" or an annotation file. By default the config's first of these.
        images: The folder of that file's images.
        data_root: Where the config's data is, if it has moved.
        score_thr: For all but AP. By default the weights' own, or else the best on the split.
        shown: The most pictures of each kind.
        device: By default the GPU, if there is one.
    """
    if score_thr is not None and not 0 <= score_thr <= 1:
        raise InputError(f"--score-thr must be from 0 to 1, not {score_thr}.")
    if shown < 0:
        raise InputError(f"--pictures must be 0 or more, not {shown}.")
    page, subject = (
        (out or _default_out(str(run), split)) / PAGE,
        Subject(Path(run).name, History()),
    )
    _check_page(page)
    analysis = load = folder = None
    notes: list[str] = []
    if Path(run).is_dir():
        folder = WorkFolder(run)
        is_finished = folder.record.finished if folder.record else None
        subject = Subject(folder.path.resolve().name, read_history(folder), is_finished)
    if checkpoint or not (folder and _awaits_checkpoint(folder)):
        trained = find_model(run, checkpoint, data_root)
        split = split or next((s for s in STAGES if trained.config.get(f"{s}_dataloader")), "val")
        labelled = read_split(trained.config, trained.classes, split, images, data_root)
        predictor = Predictor(trained, device)
        page.parent.mkdir(parents=True, exist_ok=True)  # fails now, and not after the predictions
        threshold = trained.threshold if score_thr is None else Threshold(score_thr, "given")
        if threshold and threshold.origin == "class_loss":  # a guess, where we can measure
            threshold = None
        analysis = Analysis(labelled, predictor.predict(labelled), threshold)
        detects = isinstance(predictor.model, SetDetector) or zoo.family_of(trained.config.model)
        notes = _notes(trained, split)
        subject = subject._replace(
            weights=trained.weights,
            step=trained.step if folder else None,
            split=split,
            in_use=threshold_for(trained, score_thr) if detects else None,
            notes=[*notes, *labelled.notes],
        )
        load = predictor.prepare.picture
    content, advice = render(subject, analysis, load, shown)
    _check_page(page)
    write_atomically(content, page)
    return Report(page, analysis, advice, notes)
