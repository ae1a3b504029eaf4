import os
import subprocess
import sys

import pytest
import torch

from mmdino import health
from mmdino.cli.main import main
from mmdino.ops import numba_kernel


def test_doctor_passes_a_working_stack_and_fails_a_wrong_kernel(capsys, monkeypatch):
    main(["doctor"])
    said = capsys.readouterr().out
    assert f"torch {torch.__version__.split('+')[0]}" in said
    assert "cpu: the numba kernel, which passes" in said and "PROBLEM" not in said
    forward = numba_kernel.forward
    monkeypatch.setattr(numba_kernel, "forward", lambda *inputs: forward(*inputs) + 1)
    with pytest.raises(SystemExit):
        main(["doctor"])
    assert "PROBLEM: cpu: the numba kernel fails" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("versions", "remedy"),
    [
        ({"mmcv": "2.1.0", "mmcv-lite": "2.1.0"}, "pip uninstall mmcv mmcv-lite"),
        ({"mmcv": "2.2.0", "mmdet": "3.3.0"}, "mmcv-lite==2.1.0"),
        ({"torch": "2.1.2+cu121", "numpy": "2.0.0"}, "numpy<2"),
        ({"openmim": "0.3.9"}, "setuptools<81"),
    ],
)
def test_each_mismatch_has_its_remedy(versions, remedy):
    _, finding = health.compare_versions(versions)
    assert remedy in finding.remedy


def test_a_stack_that_does_not_import_is_still_explained(tmp_path):
    (tmp_path / "mmdet.py").write_text("assert False, 'MMCV==2.2.0 is used but incompatible'")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "mmdino", "doctor"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "cannot import MMDetection: MMCV==2.2.0" in done.stderr and ", numba 0." in done.stderr
