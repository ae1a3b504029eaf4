"""Starts a run 21 times and kills each at a random moment. Prints the epochs that they began at.

Each run is a fork of this process, which has done the imports but started no thread.
"""

import json
import multiprocessing
import os
import random
import sys
import time

os.environ["CUDA_VISIBLE_DEVICES"] = ""

import torch._dynamo  # noqa: F401
from mmengine.config import config

from mmdino import engine
from mmdino.cli import train


def start(pipe):
    engine.DivergenceHook.after_train_epoch = lambda _, runner: pipe.send(runner.epoch)
    train.main([sys.argv[1], "--resume"])


config.FormatCode = lambda text, **_: (text, False)  # as in conftest.py
moments, starts = random.Random(0), []
for _ in range(21):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=start, args=(theirs,))
    process.start()
    theirs.close()
    starts.append(ours.recv())  # it is about to save
    time.sleep(moments.expovariate(5))
    process.kill()
    process.join()
print(f"\n{json.dumps(starts)}")
