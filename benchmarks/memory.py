"""The process's peak memory: with a crowded image, and over a long run of changing sizes."""

from argparse import ArgumentParser

import torch

from mmdino import zoo
from mmdino.apis.benchmark import workload
from mmdino.apis.benchmark.entries import Entry
from mmdino.apis.benchmark.subject import Setup, Subject

CPU = torch.device("cpu")
SMALL = {
    "model.num_queries": 900,
    "model.backbone.depth": 18,
    "model.encoder.num_layers": 1,
    "model.decoder.num_layers": 2,
    "model.encoder.layer_cfg.ffn_cfg.feedforward_channels": 256,
    "model.decoder.layer_cfg.ffn_cfg.feedforward_channels": 256,
    "model.bbox_head.num_classes": 3,
}


def crowded() -> None:
    subject = Subject(Entry("DINO", str(zoo.CONFIGS / zoo.DINO.config), options=SMALL), Setup(CPU))
    for boxes in (10, 2000):
        for step in range(3):
            seconds = subject.train_on(workload.make_batch(step, [(240, 320)], 3, boxes))
        print(f"{boxes} boxes: {subject.peak_memory() / 1e9:.2f} GB, {seconds:.2f} s a step")


def long_run() -> None:
    entry = Entry("DINO", str(zoo.CONFIGS / "demo/dino-tiny_shapes.py"))
    subject = Subject(entry, Setup(CPU, train_size=160))
    subject.use(None)
    for step in range(1, 2001):
        subject.train(step, images=2)
        if step % 250 == 0:
            print(f"Step {step}: {subject.peak_memory() / 1e9:.3f} GB", flush=True)


def main() -> None:
    cases = {"crowded": crowded, "long-run": long_run}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    cases[parser.parse_args().case]()


if __name__ == "__main__":
    main()
