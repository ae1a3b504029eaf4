import subprocess
import sys

import pytest

from mmdino.cli.main import COMMANDS


def test_options_that_would_do_nothing_are_refused(run, export):
    options = "max_epochs=3", "data_root=/nowhere/", "optim_wraper.optimizer.lr=0.5"
    message = run.refusal("--cfg-options", *options, data_root=str(export.images))
    assert (
        "Did you mean train_cfg.max_epochs?" in message and "Did you mean optim_wrapper?" in message
    )
    assert "only a variable" in message and "train_dataloader.dataset.data_root" in message


def test_precisions_that_cannot_be_had_are_refused(run):
    assert "contradict" in run.refusal("--amp", "--precision", "float32")
    assert "for mmdino's models" in run.refusal("--precision", "bfloat16", model__type="DINO")


@pytest.mark.parametrize("arguments", [[], *([name] for name in COMMANDS)])
def test_help_imports_no_torch(arguments):
    code = "import atexit, sys, mmdino_command as command\n"
    code += "atexit.register(lambda: print('torch' in sys.modules)); command.main()"
    command = [sys.executable, "-c", code, *arguments, "--help"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.startswith("usage: mmdino") and printed.endswith("False\n")
