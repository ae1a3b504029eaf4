"""Write a page on how a training went, and on what its model gets wrong."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", help="a work folder, a model folder, a name such as detr-r50, or a config")
    add("--out", type=Path, metavar="DIR", help="the folder for index.html (RUN/report)")
    add("--checkpoint", help="the weights of a config, or other ones than a work folder's best")
    add("--split", help="val (the default), test, train, or a file or folder of annotations")
    add("--images", type=Path, metavar="DIR", help="the folder of that file's images (its own)")
    add("--data-root", type=Path, metavar="DIR", help="where the config's data is, if it has moved")
    add("--score-thr", type=float, help="the score threshold for all but AP (the model's own)")
    add("--pictures", type=int, metavar="N", help="the most pictures of each kind (10)")
    add("--device", help="cpu, cuda, cuda:1... (the GPU if there is one)")


def run(args: Namespace) -> None:
    from mmdino.apis.report.job import SHOWN, write_report

    names = "checkpoint", "split", "images", "data_root", "score_thr", "device"
    options = {name: getattr(args, name) for name in names}
    shown = SHOWN if args.pictures is None else args.pictures
    page, analysis, advice, notes = write_report(args.run, args.out, shown=shown, **options)
    if analysis is None:
        print("The run has no checkpoint yet, so the page has only its training curves.")
    else:
        print(", ".join(f"{n} {100 * analysis.summary[n]:.1f}" for n in ("AP", "AP50", "AP75")))
        print(f"Score threshold: {analysis.threshold}.")
        rates = "Precision {:.2f}, recall {:.2f}, F1 {:.2f}".format(*analysis.rates)
        print(rates if analysis.kept.any() else "No detection that counts is above it.")
    for note in notes:
        print(note)
    for each in advice:
        print(f"- {each.finding} {each.action}")
    print(f"Open {page}")
