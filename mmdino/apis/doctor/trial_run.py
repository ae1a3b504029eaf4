"""The smallest run that mmengine can make, with which `mmdino doctor` tries the stack."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.runner import Runner
from torch import Tensor, nn

from mmdino.checkpoints.safe_read import read_checkpoint


class _Model(BaseModel):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(1, 1)

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "loss") -> Any:
        return {"loss": self.layer(inputs).square().mean()}


def train_one_step() -> None:
    """Build a runner, take a step, save it, and read the checkpoint. Raises whatever fails."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Windows holds the log open
        Runner(
            _Model(),
            folder,
            train_dataloader=torch.utils.data.DataLoader([{"inputs": torch.ones(1)}]),  # type: ignore[arg-type]
            train_cfg={"by_epoch": True, "max_epochs": 1},
            optim_wrapper={"optimizer": {"type": "AdamW"}},
            default_hooks={"logger": None},
            log_level="ERROR",
            experiment_name=Path(folder).name,
        ).train()
        read_checkpoint(Path(folder, "epoch_1.pth"))
