"""A short console. The log files keep everything."""

import logging
import re
from collections import defaultdict
from typing import Any, TextIO

from mmengine.hooks import Hook
from mmengine.logging import MMLogger

from mmdino.registry import HOOKS

ROUTINE = re.compile(
    "|".join(
        [
            r"\n-+\nSystem environment:",
            r"Config:\n",
            "Distributed training is not used",
            "Hooks will be executed",
            "paramwise_options -- ",
            r"\S* is skipped since its requires_grad=False",
            '"(FileClient|HardDiskBackend)" (will be deprecated|is the alias)',
            "load model from: |Loads checkpoint by |Load checkpoint from ",
            "Exp name: ",
            # A pretrained backbone's classifier.
            r"The model and loaded state dict do not match exactly\s+"
            r"unexpected key in source state_dict: fc.\w+, fc.\w+\s*$",
        ]
    )
)
RECORD = re.compile(r"\S+ \S+ - \S+ - \S+ - (.*)", re.DOTALL)
TERM = re.compile(r"  (?:d\d+\.|enc_|pre_)?(dn_)?loss_(\w+): (\S+)")


def for_console(text: str) -> str:
    record = RECORD.match(text)
    if record is None:
        return text
    if ROUTINE.match(record[1]):
        return ""
    sums: dict[str, float] = defaultdict(float)
    if record[1].startswith(("Epoch(train)", "Iter(train)")):
        for denoising, kind, value in TERM.findall(text):
            sums["denoising" if denoising else kind] += float(value)
    if not sums:
        return text
    kinds = " + ".join(f"{kind} {total:.3f}" for kind, total in sums.items())
    return f"{TERM.sub('', text).rstrip()} = {kinds}\n"


class BriefStream:
    """A logging handler writes each record in one call, so each can be judged whole."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        return self.stream.write(for_console(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@HOOKS.register_module()
class ConsoleHook(Hook):
    """Acts when it is built, as the runner's noise starts before any hook is called."""

    def __init__(self, brief: bool = True) -> None:
        for handler in MMLogger.get_current_instance().handlers if brief else ():
            if type(handler) is logging.StreamHandler and type(handler.stream) is not BriefStream:
                handler.setStream(BriefStream(handler.stream))
