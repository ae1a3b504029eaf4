import json
from concurrent.futures import Future

import pytest

from mmdino.apis.benchmark import worker
from mmdino.cli.main import main


class ThisProcess:
    """In place of a worker's own process, whose start takes seconds."""

    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except worker.Failure as failure:
            future.set_exception(failure)
        return future

    def shutdown(self, cancel_futures):
        pass


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(worker, "_new_process", ThisProcess)
    monkeypatch.setattr(worker, "_subjects", {})


@pytest.fixture
def benchmark(tmp_path):
    """Runs the command, and returns its JSON."""

    def run(*words):
        flags = ["--steps", "1", "--warmup", "0", "--device", "cpu", "--json", tmp_path / "x.json"]
        main(["benchmark", *map(str, [*words, *flags])])
        return json.loads((tmp_path / "x.json").read_bytes())

    return run
