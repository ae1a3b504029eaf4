"""Versions that do not go together, and kernels that do not work, each with its remedy.

Importing this needs no part of the stack, since `import mmdino` uses it to explain its own failure.
"""

import os
import platform
import re
import shutil
import sysconfig
from collections.abc import Iterator, Mapping
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

# The distributions that own each folder.
OWNERS = {
    "mmcv": ("mmcv", "mmcv-lite", "mmcv-full", "onedl-mmcv"),
    "mmengine": ("mmengine", "mmengine-lite", "onedl-mmengine"),
    "mmdet": ("mmdet", "onedl-mmdetection"),
    "mim": ("openmim", "onedl-mim"),
}
OTHERS = "mmdino torch torchvision triton numpy numba setuptools timm onnxruntime"
LITE = "pip install mmcv-lite==2.1.0"


class Finding(NamedTuple):
    text: str
    remedy: str | None = None

    def __str__(self) -> str:
        return self.text if self.remedy is None else f"PROBLEM: {self.text}\n    {self.remedy}"


def installed() -> dict[str, str]:
    versions: dict[str, str] = {}
    for name in (*OTHERS.split(), *(name for names in OWNERS.values() for name in names)):
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions


def compare_versions(versions: Mapping[str, str]) -> Iterator[Finding]:
    def number(name: str) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", versions.get(name, ""))[:3]))

    listed = (f"{name} {version}" for name, version in versions.items())
    yield Finding(", ".join([f"Python {platform.python_version()}", *listed]))
    for folder, owners in OWNERS.items():
        if len(present := [name for name in owners if name in versions]) > 1:
            yield Finding(
                f"{' and '.join(present)} have overwritten each other's folder, {folder}.",
                f"pip uninstall {' '.join(present)}, then install one of them.",
            )
    for name in OWNERS["mmcv"]:
        if name in versions and "mmdet" in versions and not (2, 0) <= number(name) < (2, 2):
            yield Finding(
                f"mmdet {versions['mmdet']} refuses {name} {versions[name]}.",
                f"pip uninstall {name} && {LITE}",
            )
    for name in ("mmengine", "mmengine-lite"):
        if (0,) < number(name) < (0, 10, 6):
            yield Finding(
                f"{name} {versions[name]} is older than 0.10.6, the first that works with mmdino.",
                f"pip install --upgrade {name}",
            )
    if (0,) < number("torch") < (2, 3) and number("numpy") >= (2,):
        yield Finding(f"torch {versions['torch']} cannot use NumPy 2.", 'pip install "numpy<2"')
    if "openmim" in versions and not (0,) < number("setuptools") < (82,):
        yield Finding("openmim needs setuptools' pkg_resources.", 'pip install "setuptools<81"')


def explain_failed_import(error: Exception) -> str:
    findings = map(str, compare_versions(installed()))
    return "\n".join([f"mmdino cannot import MMDetection: {error}", *findings])


def _try_imports(versions: Mapping[str, str]) -> Iterator[Finding]:
    from mmdino.compat.mmcv_ext import vision

    remedies = {
        "mmcv.ops": "mmcv was compiled for another torch or CUDA. Build it again, or pip uninstall "
        f"mmcv && {LITE}",
        "torchvision": vision.remedy(),
    }
    for module, remedy in remedies.items():
        try:
            if module in versions or module == "mmcv.ops":
                import_module(module)
        except Exception as error:  # a library built for another torch fails in many ways
            yield Finding(f"{module} does not import: {error}", remedy)


def _try_training() -> Iterator[Finding]:
    try:
        import_module("mmdet.models")
        import_module("mmdino.apis.doctor.trial_run").train_one_step()
    except Exception as error:  # as above
        yield Finding(
            f"mmengine cannot train on this stack: {type(error).__name__}: {error}",
            "Install one of the tested stacks, which docs/install.md lists.",
        )
    else:
        yield Finding("mmengine trains a step, and its checkpoint reads back.")


def gpu_remedy() -> str:
    """What a GPU lacks, if no fast kernel runs on it. Triton compiles a launcher in C."""
    from mmdino.utils.runtime import torch_is_at_least

    steps = []
    if not torch_is_at_least("2.6"):
        steps.append("upgrade to torch 2.6 or later")
    elif find_spec("triton") is None:
        steps.append("install Triton (pip install triton; it is built for Linux)")
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        steps.append("install a C compiler for Triton (apt install gcc), or name one in CC")
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        steps.append("install Python's headers for Triton (apt install python3-dev)")
    return f"To get the fast kernel, {'; '.join(steps or ['mend the Triton error above'])}."


def _try_kernels() -> Iterator[Finding]:
    import torch

    from mmdino.ops.selection import self_check, try_kernels

    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    for device in (torch.device("cpu"), *gpus):
        name = f"{device} ({torch.cuda.get_device_name(device)})" if device in gpus else str(device)
        kernel, refusals = try_kernels(device)
        if kernel == "reference":
            yield Finding(f"{name} has only the slow reference kernel.{refusals}", gpu_remedy())
            continue
        try:
            self_check(kernel, device)
        except Exception as error:  # as above
            remedy = "pip install --upgrade --force-reinstall numba"
            yield Finding(f"{name}: the {kernel} kernel fails its self-check: {error}", remedy)
        else:
            yield Finding(f"{name}: the {kernel} kernel, which passes its self-check.{refusals}")
    if not gpus:
        reason = "sees no GPU" if torch.version.cuda else "is built without CUDA"
        yield Finding(f"This torch {reason}.")


def _try_ops() -> Iterator[Finding]:
    """The ops that mmdet's other detectors call."""
    import torch

    from mmdino.compat import mmcv_ext
    from mmdino.compat.mmcv_ext import vision

    is_lite = mmcv_ext.is_in_use()
    source = "torchvision" if is_lite else "the compiled mmcv"
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        ops = f"{device}: NMS, RoIAlign and deformable convolution from {source}"
        try:
            import_module("mmdino.apis.doctor.trial_ops").run_each_op(device)
        except Exception as error:  # as above
            remedy = vision.remedy() if is_lite else "Build mmcv again for this torch and device."
            yield Finding(f"{ops} fail: {str(error).removesuffix(f' {remedy}')}", remedy)
        else:
            yield Finding(f"{ops} pass their self-check.")


def examine() -> Iterator[Finding]:
    versions = installed()
    yield from compare_versions(versions)
    yield from _try_imports(versions)
    yield from _try_training()
    yield from _try_ops()
    yield from _try_kernels()
