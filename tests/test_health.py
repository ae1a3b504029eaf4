import os
import pkgutil
import re
import subprocess
import sys
import sysconfig

import pytest
import torch

from mmdino.apis.doctor import health
from mmdino.cli.main import main
from mmdino.ops import numba_kernel, selection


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


def test_doctor_fails_a_stack_on_which_no_runner_builds(capsys, monkeypatch):
    monkeypatch.delattr(pkgutil, "find_loader")  # as on Python 3.14
    with pytest.raises(SystemExit):
        main(["doctor"])
    assert "PROBLEM: mmengine cannot train on this stack: AttributeError" in capsys.readouterr().out


@pytest.mark.parametrize("lacking", ["gcc", "python3-dev"])
def test_a_gpu_that_cannot_start_triton_is_told_what_it_lacks(lacking, tmp_path, monkeypatch):
    (tmp_path / {"gcc": "Python.h", "python3-dev": "gcc"}[lacking]).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(sysconfig, "get_path", lambda *arguments: tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "a card")
    kernels = {"cpu": ("numba", ""), "cuda": ("reference", " Triton failed.")}
    monkeypatch.setattr(selection, "try_kernels", lambda device: kernels[device.type])
    _, gpu = health._try_kernels()
    assert re.findall(r"apt install ([\w-]+)", gpu.remedy) == [lacking]
    assert ("upgrade" in gpu.remedy) == (torch.__version__ < "2.6")


@pytest.mark.parametrize(
    ("versions", "remedy"),
    [
        ({"mmcv": "2.1.0", "mmcv-lite": "2.1.0"}, "pip uninstall mmcv mmcv-lite"),
        ({"mmcv": "2.2.0", "mmdet": "3.3.0"}, "mmcv-lite==2.1.0"),
        ({"torch": "2.1.2+cu121", "numpy": "2.0.0"}, "numpy<2"),
        ({"mmengine": "0.10.5"}, "pip install --upgrade mmengine"),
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
