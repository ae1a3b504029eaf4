import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mmdino.engine.runs import lock
from mmdino.engine.runs.lock import LOCK, FolderLock
from mmdino.errors import InputError

# Its forked child outlives it, as a loader's worker can. It is spared the import of torch.
HOLDER = """
import os, pathlib, runpy, sys, types
sys.modules["mmdino.errors"] = types.SimpleNamespace(InputError=ValueError)
held = runpy.run_path(sys.argv[1])["FolderLock"](pathlib.Path(sys.argv[2]), "first.py")
if os.fork():
    print("locked", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT", 0.05)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_second_run_is_refused_until_the_first_is_killed(run):
    run.work_dir.mkdir()
    command = [sys.executable, "-c", HOLDER, lock.__file__, run.work_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        message = run.refusal()
        assert "in use by another run: first.py" in message and f"process {first.pid}" in message
        first.kill()
        first.wait()
        assert "The run has finished" in run.train("--resume")


def test_a_run_in_another_thread_is_refused(tmp_path):
    held = FolderLock(tmp_path, "first.py")
    with ThreadPoolExecutor() as pool:
        with pytest.raises(InputError, match=r"first\.py"):
            pool.submit(FolderLock, tmp_path, "second.py").result()
        held.release()
        pool.submit(FolderLock, tmp_path, "second.py").result().release()


@pytest.mark.parametrize("has_locks", [True, False])
def test_with_no_lock_across_machines_the_heartbeat_decides(
    tmp_path, monkeypatch, quick_beats, has_locks
):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    if not has_locks:
        monkeypatch.setattr(os, "lockf", unsupported, raising=False)
    monkeypatch.setattr(lock, "SILENT_BEATS", 40)
    with monkeypatch.context() as patch:
        patch.setattr(lock.socket, "gethostname", lambda: "node-2")
        remote = FolderLock(tmp_path, "first.py")
    del FolderLock._held[remote.path]  # as if it were another process
    with pytest.raises(InputError, match=r"first\.py.* on node-2"):
        FolderLock(tmp_path, "second.py")
    remote.released.set()  # the machine dies, and the file stays
    remote.heart.join()
    remote.file.close()
    FolderLock(tmp_path, "second.py").release()
    assert (tmp_path / LOCK).read_text() == ""


def test_a_run_that_lost_its_folder_may_not_save(tmp_path, quick_beats):
    held = FolderLock(tmp_path, "first.py")
    held.confirm()
    while held.heart.is_alive():
        (tmp_path / LOCK).write_text("second.py\nnode-2\n0")
        time.sleep(0.01)
    with pytest.raises(InputError, match=r"second\.py on node-2"):
        held.confirm()
    held.release()
    assert "second.py" in (tmp_path / LOCK).read_text()
