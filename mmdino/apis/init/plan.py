"""All that `init` chooses, and how it tells the user."""

from dataclasses import dataclass

from mmengine.config import Config

from mmdino import zoo
from mmdino.apis.detect.pipelines import test_steps
from mmdino.apis.detect.views import Tile, untiled
from mmdino.apis.init import pipelines
from mmdino.apis.init.mirroring import mirrored_classes
from mmdino.apis.init.presets import PRESETS, for_trained, has_fast_recipe, use_paper_losses
from mmdino.apis.init.sizes import Sizes, choose_sizes
from mmdino.apis.init.start import Start
from mmdino.apis.init.survey import Survey
from mmdino.apis.init.tiles import choose_tiling, use_tiles, usual_size
from mmdino.errors import InputError, counted, some

TINY = 4  # pixels, half of the finest feature map's cell
MANY = 0.1
NO_COCO = (
    "It has no COCO weights, which on everyday photos matter more than the preset: for those, add "
    "--weights detr-r50."
)


@dataclass(frozen=True)
class Plan:
    base: Config  # the preset with every choice made but `sizes`, which the user's config sets
    sizes: Sizes
    start: Start | None
    said: list[str]


def make_plan(
    preset_name: str,
    data: Survey,
    start: Start | None,
    paper_losses: bool,
    flip: bool | None,
    tile: Tile = None,
) -> Plan:
    """With `flip=None`, the class names decide, and with `tile=None` the boxes' sizes."""
    preset = PRESETS[preset_name]
    if start is None:
        base, model = zoo.load(preset.config), f"{preset.summary}."
        model += f" {NO_COCO}" * (base.load_from is None)
    else:
        if tile is None and (own := untiled(test_steps(start.converted.config))[1]):
            tile = own["size"]  # the weights know objects at that scale
        if preset.for_cpu:  # the shorter schedule of `small` suits only its own model
            preset = PRESETS["dino-r18"]
        base = for_trained(preset, start.converted.config)
        family = zoo.family_of(base.model)
        model = f"{family.name if family else base.model.type} from {start.name}."
        model = f"{preset.summary}." if start.name == preset.weights else model
    base.init_preset = preset_name  # for a later `init` from this run's weights
    if paper_losses and start is None and not has_fast_recipe(base.model):
        raise InputError(
            "--paper-losses is for a DINO. Give --preset dino-r18 or r50, or leave it out."
        )
    if paper_losses:
        use_paper_losses(base)
    losses = "the paper's" if paper_losses else "the fast recipe's"
    sizes = choose_sizes(preset, base, data, choose_tiling(base, data, tile))
    base.image_size = sizes.tiling.size if sizes.tiling else usual_size(data)  # for `--tile`
    pipelines.enlarge(base, sizes.enlargement)
    mirrored = mirrored_classes(data.classes)
    if flip or (flip is None and not mirrored):
        flipping = "left to right. Give --no-flip if a mirror image would need other labels."
    else:
        pipelines.remove_flip(base)
        why = f"a mirror would confuse {some(list(map(repr, mirrored)))}. --flip puts it back"
        flipping = f"none, since {why}." if flip is None else "none."
    if sizes.tiling:
        use_tiles(base, sizes.tiling)
    said = [
        f"Model: {model}",
        f"Images: {_describe_images(base, sizes, data)}",
        f"Flip: {flipping}",
        f"Training: {counted(sizes.epochs, 'epoch')}, {counted(sizes.steps, 'step')}, "
        f"{sizes.queries:,} queries, "
        f"{losses if has_fast_recipe(base.model) else 'its own'} losses.",
    ]
    return Plan(base, sizes, start, said)


def _describe_images(base: Config, sizes: Sizes, data: Survey) -> str:
    (scale,) = pipelines.scales_of(base, "val")
    size = "{}x{}".format(*scale.sides)
    text = f"stretched to {size}" if scale.stretches else f"fit to {size} in tests"
    if sizes.enlargement > 1:
        text += f", {sizes.enlargement:g} times the preset's, to have room for the queries"
    if tiling := sizes.tiling:
        return (
            "cut into tiles of {}x{}, which are {}, because {}. Validation, tests and `detect` go "
            "by tiles too. --tile SIZE chooses their size, and --no-tile takes whole images."
        ).format(*tiling.size, text.removesuffix(" in tests"), tiling.reason)
    sides = [
        min(box.xywh[2] * width / image.size[0], box.xywh[3] * height / image.size[1])
        for image in data.splits["train"].annotations.images
        if image.size
        for width, height in [scale.applied_to(image.size)]
        for box in image.boxes
    ]
    if (tiny := sum(side < TINY for side in sides) / len(sides)) > MANY:
        text += (
            f". {tiny:.0%} of the boxes are then under {TINY} pixels across, and will be hard to "
            "find: raise the sizes, or give --tile"
        )
    return f"{text}."
