"""Options that several commands take. Nothing here imports torch, so that `--help` is quick."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

from mmdino.cli.sizes import image_size


class Overrides(Action):
    """mmengine's KEY=VALUE pairs."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        from mmengine.config import DictAction

        DictAction(self.option_strings, self.dest)(parser, namespace, values, option)


def add_precision(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=["float32", "bfloat16"],
        help="of the network's products; bfloat16 is quicker where the machine has it",
    )


def add_view(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--size", type=image_size, help="resize images to this: 640, or WIDTHxHEIGHT (the model's)"
    )
    add_tiles(parser, "detect in tiles of this many of an image's pixels (as training's images)")


def add_tiles(parser: ArgumentParser, purpose: str) -> None:
    """`args.tile` is a size, True for the usual size, False, or None if neither is given."""
    add = parser.add_mutually_exclusive_group().add_argument
    add("--tile", nargs="?", const=True, type=image_size, metavar="SIZE", help=purpose)
    add("--no-tile", dest="tile", action="store_false", default=None, help="take images whole")
