"""The operators that one DINO-R50 training step dispatches, optimiser included and views aside.

At small batches these, and not arithmetic, bound a GPU.
"""

from collections import Counter
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from mmdino import zoo
from mmdino.apis.benchmark.entries import Entry
from mmdino.apis.benchmark.subject import Setup, Subject
from mmdino.apis.benchmark.workload import make_batch
from mmdino.utils.runtime import default_device

READS = ("_local_scalar_dense", "nonzero", "_unique2", "unique_dim", "masked_select", "equal")
DEVICE = default_device()


class Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not op.is_view and op.overloadpacket.__name__ != "_unsafe_view":
            self.counts[op.overloadpacket.__name__] += 1
        return op(*args, **(kwargs or {}))


class Transfers(TorchFunctionMode):
    """On a CPU, `.cpu()` dispatches nothing, yet on a GPU it is a wait."""

    count = 0

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += op is torch.Tensor.cpu
        return op(*args, **(kwargs or {}))


def main() -> None:
    for name in ("mmdino", "stock"):
        entry = Entry(name, str(zoo.CONFIGS / zoo.DINO.config), stock=name == "stock")
        subject = Subject(entry, Setup(DEVICE))
        first, second = (make_batch(n, [(608, 810), (544, 725)], 80, boxes=7) for n in (0, 1))
        subject.train_on(first)
        with Transfers() as transfers, Tally() as tally:
            subject.train_on(second)
        reads = sum(tally.counts[name] for name in READS) + transfers.count
        print(f"{name} on {DEVICE}: {tally.counts.total()} operators, {reads} read a value back")
        print("  most often:", dict(tally.counts.most_common(12)))


if __name__ == "__main__":
    main()
