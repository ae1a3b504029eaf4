import re

from PIL import Image

from mmdino.apis.demo import training
from mmdino.cli.main import main


def test_a_third_of_the_demo_already_learns(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(training, "TRAINING_IMAGES", training.TRAINING_IMAGES // 3)
    main(["demo", "--out", str(tmp_path)])
    printed = capsys.readouterr()
    assert float(re.search(r"AP50 ([\d.]+)", printed.out)[1]) > 0.5
    assert "100%" in printed.err
    assert Image.open(tmp_path / "detections.png").size == (1024, 512)
