import pytest
import torch


def test_options_that_would_do_nothing_are_refused(run, export):
    options = "max_epochs=3", "data_root=/nowhere/", "optim_wraper.optimizer.lr=0.5"
    message = run.refusal("--cfg-options", *options, data_root=str(export.images))
    assert (
        "Did you mean train_cfg.max_epochs?" in message and "Did you mean optim_wrapper?" in message
    )
    assert "only a variable" in message and "train_dataloader.dataset.data_root" in message


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about machines with no GPU")
def test_mixed_precision_on_a_cpu(run):
    log = run.train("--amp", optim_wrapper__dtype="bfloat16")
    assert "so this run is in float32" in log
    assert "bbox_mAP:" in run.test(run.work_dir / "epoch_1.pth", test_cfg__fp16=True)
