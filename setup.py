"""The two build steps that `mim` needs; the metadata is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from setuptools.command.editable_wheel import editable_wheel

ROOT = Path(__file__).resolve().parent


class BuildWithMimFolder(build_py):
    """Put the tools and configs where mim looks for them."""

    def run(self) -> None:
        super().run()
        target = Path(self.build_lib, "mmdino", ".mim")
        shutil.rmtree(target, ignore_errors=True)
        skip = shutil.ignore_patterns("__pycache__", "configs")
        shutil.copytree(ROOT / "mmdino" / ".mim", target, ignore=skip)
        shutil.copytree(ROOT / "configs", target / "configs", ignore=skip)


class EditableForMim(editable_wheel):
    """Lead mim to the checkout.

    mim joins site-packages with the first line of top_level.txt. An editable
    install has no package there, but an absolute first line wins that join.
    """

    def _ensure_dist_info(self) -> None:
        super()._ensure_dist_info()
        names = f"{ROOT / 'mmdino'}\nmmdino\n"
        Path(self.dist_info_dir, "top_level.txt").write_text(names, encoding="utf-8")


setup(cmdclass={"build_py": BuildWithMimFolder, "editable_wheel": EditableForMim})
