import pytest
from mmengine.config import Config

from mmdino.cli.main import main


@pytest.fixture
def init(tmp_path, capsys):
    def call(folder, *flags, out=tmp_path / "my.py", estimate=False):
        flags = [*map(str, flags), *["--no-estimate"] * (not estimate)]
        main(["init", str(folder), "--out", str(out), *flags])
        return Config.fromfile(out), capsys.readouterr().out

    return call


@pytest.fixture
def refusal(init, capsys):
    def call(*arguments, **options):
        with pytest.raises(SystemExit) as stopped:
            init(*arguments, **options)
        return capsys.readouterr().err + str(stopped.value)

    return call
