import pkgutil

from mmcv.utils.ext_loader import check_ops_exist
from mmengine.utils.dl_utils import mmcv_full_available

from mmdino.compat import find_loader


def test_the_probes_for_compiled_ops_answer_alike_on_a_python_without_it(monkeypatch):
    before = mmcv_full_available(), check_ops_exist()
    monkeypatch.delattr(pkgutil, "find_loader")
    find_loader.install()
    assert (mmcv_full_available(), check_ops_exist()) == before
    assert pkgutil.find_loader("json") and pkgutil.find_loader("json.absent") is None
