import importlib
import sys

import pytest

from tests.support import ROOT


@pytest.fixture
def load(request, monkeypatch):
    """Imports a module of the test file's PROJECT. Projects have modules of the same names."""
    folder = ROOT / "projects" / request.module.PROJECT
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module
    for path in folder.glob("*.py"):
        sys.modules.pop(path.stem, None)
