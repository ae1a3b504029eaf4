"""These also notice if torch renames the private tables in which it keeps hooks."""

import pytest
import torch
from torch import nn
from torch.nn.modules import module as modules
from torch.utils.flop_counter import FlopCounterMode

from mmdino.utils.plain import Plain
from mmdino.utils.runtime import torch_is_at_least

HOOKS = ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
is_plain = Plain(nn.Sequential, nn.Linear)


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("kind", HOOKS)
def test_any_hook_counts_until_it_is_removed(kind, everywhere, monkeypatch):
    monkeypatch.setattr(modules, "_global_is_full_backward_hook", None)  # torch never resets it
    chain = nn.Sequential(nn.Linear(1, 1))
    owner, name = (modules, f"module_{kind}") if everywhere else (chain[0], kind)
    with getattr(owner, f"register_{name}")(lambda *_: None):
        assert not is_plain(chain) and is_plain.itself(chain) != everywhere
    assert is_plain(chain)


def test_subclasses_other_forwards_and_other_tensors_count(monkeypatch):
    patched, wrapped = nn.Linear(1, 1), nn.Linear(1, 1)
    patched.forward = torch.sin
    wrapped.weight = nn.Parameter(torch.ones(1, 1).as_subclass(type("Odd", (torch.Tensor,), {})))
    subclassed = type("Mine", (nn.Linear,), {})(1, 1)
    assert not any(map(is_plain, [patched, wrapped, subclassed, nn.Sequential(nn.Tanh())]))
    monkeypatch.setattr(nn.Linear, "forward", torch.sin)
    assert not is_plain(nn.Linear(1, 1))


@pytest.mark.skipif(not torch_is_at_least("2.6"), reason="needs torch 2.6")
def test_a_flop_count_and_an_export_see_the_fast_paths():
    class Asking(nn.Sequential):
        def forward(self, x):
            answers.append(is_plain(self[0]))
            return self[0](x)

    module, answers = Asking(nn.Linear(1, 1)), []
    with FlopCounterMode(display=False):
        module(torch.ones(1))
    torch.export.export(module, (torch.ones(1),), strict=False)
    assert answers == [True, True]
