"""A run's loss and AP by step, from its text logs, which every run has whatever its backends."""

import re
from dataclasses import dataclass, field

from mmdino.engine.runs.folder import WorkFolder

NUMBER = r"(-?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf))"
RECORD = re.compile(r" - INFO - (Epoch|Iter)\((train|val)\) +(?:\[ *(\d+)\])?\[ *(\d+)/(\d+)\](.*)")
RESUMED = re.compile(r" - INFO - resumed epoch: \d+, iter: (\d+)")
LOSS = re.compile(rf"  loss: {NUMBER}")
# COCO's names and Pascal VOC's, after the prefix of a data set.
AP = re.compile(rf"  (\S+)/(bbox_mAP|bbox_mAP_50|mAP): {NUMBER}")
NAMES = {"bbox_mAP": "AP", "bbox_mAP_50": "AP50", "mAP": "VOC mAP"}

Series = dict[int, float]  # by step


@dataclass
class History:
    """Of the run that led to the last checkpoint: steps that a resume did again count once."""

    loss: Series = field(default_factory=dict)
    validation_loss: Series = field(default_factory=dict)
    scores: dict[tuple[str, str], Series] = field(default_factory=dict)  # by data set and name
    resumes: list[int] = field(default_factory=list)
    epoch_length: int = 0  # in steps, if the logs say

    @property
    def steps(self) -> int:
        return max((max(series, default=0) for series in self._series()), default=0)

    @property
    def main_score(self) -> Series:
        return next(iter(self.scores.values()), {})

    def _series(self) -> list[Series]:
        return [self.loss, self.validation_loss, *self.scores.values()]

    def _go_back_to(self, start: int) -> None:
        for series in self._series():
            for step in [step for step in series if step > start]:
                del series[step]
        self.resumes = [step for step in (*self.resumes, start) if 0 < step <= start]

    def add_log(self, text: str) -> None:
        """A test's log, or that of a refused run, adds nothing."""
        records = RECORD.findall(text.rpartition("\n")[0])  # the last line may be half written
        step = int(resumed[1]) if (resumed := RESUMED.search(text)) else 0
        if any(record[1] == "train" for record in records):
            self._go_back_to(step)
        elif not resumed:
            return
        for unit, stage, epoch, done, length, values in records:
            if stage == "train":
                self.epoch_length = int(length) if unit == "Epoch" else 0
                step = (int(epoch or 1) - 1) * self.epoch_length + int(done)
            else:  # the end of an epoch need not have been logged
                step = max(step, int(epoch or 0) * self.epoch_length)
            if loss := LOSS.search(values):
                (self.loss if stage == "train" else self.validation_loss)[step] = float(loss[1])
            for dataset, name, value in AP.findall(values) if stage == "val" else ():
                self.scores.setdefault((dataset, NAMES[name]), {})[step] = float(value)


def read_history(folder: WorkFolder) -> History:
    history = History()
    for path in (logs / f"{logs.name}.log" for logs in folder.log_folders()):
        if path.is_file():
            history.add_log(path.read_text("utf-8", errors="replace"))
    history.scores = {key: series for key, series in history.scores.items() if series}
    return history
