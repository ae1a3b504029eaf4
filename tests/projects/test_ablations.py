import pytest

from tests.support import build, make_batch, shared

TINY = [
    "train_cfg.max_epochs=2",
    "train_dataloader.dataset.indices=2",
    "val_dataloader.dataset.indices=2",
    "model.backbone.init_cfg=None",
    "model.backbone.base_channels=8",
]


PROJECT = "ablations"


def test_every_arm_trains_and_differs_from_the_others(load):
    arms = load("arms")
    small = {"model.backbone.base_channels": 8, "model.bbox_head.num_classes": 5}
    configs = [arms.configure(arm, 0, small) for arm in arms.ARMS.values()]
    assert len({repr(config.to_dict()) for config in configs}) == len(arms.ARMS)
    assert {name for study in arms.STUDIES.values() for name in study.arms} == set(arms.ARMS)
    for config in configs:
        assert sum(build(config.model).train().loss(*make_batch()).values()).isfinite()


def test_the_table_of_a_case_worked_by_hand(load):
    def curve(*epochs):
        rows = [{"coco/bbox_mAP": ap, "instability": changes} for ap, changes in epochs]
        del rows[0]["instability"]
        return rows

    seeds = [curve((0.1, 0), (0.2, 6), (0.3, 2)), curve((0.3, 0), (0.4, 8), (0.5, 4))]
    study = load("arms").Study(("dab",), ("instability",))
    row = load("report").table(study, {"dab": seeds}).splitlines()[-1]
    assert row == "| DAB-DETR | 40.0 ± 14.1 | 30.0 ± 14.1 | 5.00 ± 1.41 |"


def test_it_resumes_and_never_mixes_settings(load, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("BCCD", str(shared("data", "bccd")))
    run, arms = load("run"), load("arms")
    monkeypatch.setitem(arms.STUDIES, "dn-detr", arms.Study(("dab", "dn"), ("instability",)))
    flags = ["--out", str(tmp_path), "--studies", "dn-detr", "--seeds", "1", "--cfg-options", *TINY]
    run.main(flags)
    table = (tmp_path / "dn-detr.md").read_text()
    assert "| DN-DETR |" in table and "nan" not in table and (tmp_path / "dn-detr.png").exists()

    (tmp_path / "dn-0" / "curve.json").unlink()
    capsys.readouterr()
    run.main(flags)
    said = capsys.readouterr().out
    assert "dn-0" in said and "dab-0" not in said
    with pytest.raises(SystemExit, match="other settings"):
        run.main([*flags, "model.num_queries=50"])
