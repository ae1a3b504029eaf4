"""Settle, once for a model, how deep and transparent images become 8-bit ones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mmcv.transforms import LoadImageFromFile
from mmengine.config import Config
from mmengine.registry import DATASETS, DefaultScope
from mmengine.runner import Runner

from mmdino.compat.metainfo import own_metainfo
from mmdino.compat.runner import built_loops, restart_loading
from mmdino.data import depth, sampling
from mmdino.data.image_checks import USE_OURS, Loaded
from mmdino.data.loading import LoadImage, Rendering, checked_range, find_loader, gives_bytes
from mmdino.data.sampling import Measured, spread
from mmdino.engine.parts import leaves, share_out, wrapped
from mmdino.errors import InputError, some


class Sample(NamedTuple):
    """Of one innermost data set."""

    stage: str
    loader: LoadImageFromFile
    images: list[Measured]

    @property
    def is_stocks(self) -> bool:
        return not isinstance(self.loader, LoadImage)


def _blind_choice(dataset: Any) -> list[str]:
    indices = spread(range(len(dataset)), sampling.UNKNOWN)
    return [dataset.get_data_info(index).get("img_path") for index in indices]


def _byte_loader(dataset: Any) -> LoadImageFromFile | None:
    loader = find_loader(getattr(dataset, "pipeline", None))
    return loader if loader and gives_bytes(loader) and hasattr(dataset, "get_data_info") else None


def rendering_from_data(config: Config) -> Rendering | None:
    """For weights that store none, which mmcv's loader trained. None if their data is not here."""
    try:
        with DefaultScope.overwrite_default_scope("mmdet"):
            dataset = DATASETS.build(config.train_dataloader.dataset)
    except Exception:  # a config from another machine may fail in any way
        return None
    loaders = [(leaf, _byte_loader(leaf)) for leaf in leaves(dataset)]
    shares = [sampling.measure(_blind_choice(leaf), loader) for leaf, loader in loaders if loader]
    return sampling.as_stock_renders([image for share in shares for image in share])


class ImageScale:
    """In order of precedence: the config's `metainfo`, the checkpoint, the training images."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self.given: dict[str, Any] = {}
        self.stored: Rendering | None = None
        self.warnings: list[str] = []
        self.summary = ""

    def sample(self, stage: str, dataset: Any, outcomes: Mapping[str, Loaded | str] | None) -> None:
        """Measure an innermost data set. `outcomes` has each path, if its header was read."""
        metainfo = getattr(dataset, "metainfo", {})
        self.given = {k: metainfo[k] for k in Rendering._fields if k in metainfo} | self.given
        if (loader := _byte_loader(dataset)) is None:
            return
        if outcomes is None:
            paths = _blind_choice(dataset)
        else:
            read = {path: seen for path, seen in outcomes.items() if isinstance(seen, Loaded)}
            paths = spread([path for path in read if read[path].deep], sampling.DEEP)
            paths += spread([path for path in read if read[path].alpha], sampling.TRANSPARENT)
        images = share_out(lambda share: sampling.measure(share, loader), paths)
        self.samples.append(Sample(stage, loader, images))

    def follow(self, runner: Runner, dataset_meta: Mapping[str, Any]) -> None:
        """Render as the checkpoint's run did."""
        self.stored = Rendering.stored_in(dataset_meta)
        is_unusual = any(image.values or image.see_through for image in self._images())
        if self.stored is None and "train" in built_loops(runner):
            self.stored = sampling.as_stock_renders(self._images("train"))
        elif self.stored is None and is_unusual:
            trained = rendering_from_data(runner.cfg)
            self.stored = trained or sampling.as_stock_renders(self._images())
        self.settle(runner)

    def _images(self, stage: str | None = None) -> list[Measured]:
        return [
            i for sample in self.samples if stage in (None, sample.stage) for i in sample.images
        ]

    def choose(self) -> Rendering:
        by_stock = [i for s in self.samples if s.stage == "train" and s.is_stocks for i in s.images]
        chosen = self.stored or sampling.as_stock_renders(by_stock)
        pixel_range = checked_range(self.given.get("pixel_range")) or chosen.pixel_range
        return Rendering(
            pixel_range or sampling.range_of(self._images("train")),
            bool(self.given.get("on_white", chosen.on_white)),
        )

    def settle(self, runner: Runner) -> None:
        """Tell every loader, and the training set's `metainfo`, which checkpoints store."""
        rendering, loops = self.choose(), built_loops(runner)
        if "train" in loops:
            _describe(loops["train"].dataloader.dataset, rendering)
        self.warnings, self.summary = [], ""
        problems: list[str] = []
        for stage, loop in loops.items():
            # A model that saw no deep image takes them at the scale of their own data set.
            pixel_range = rendering.pixel_range or sampling.range_of(self._images(stage))
            own = rendering._replace(pixel_range=pixel_range)
            samples = [sample for sample in self.samples if sample.stage == stage]
            ours = [sample.loader for sample in samples if isinstance(sample.loader, LoadImage)]
            if any(loader.rendering != own for loader in ours):
                for loader in ours:
                    loader.rendering = own
                restart_loading(loop)  # workers hold copies of the loaders
            for sample in samples:
                problems += _conflicts(sample, rendering)
                self.warnings += _doubts(sample, own)
            if ours and pixel_range and not self.summary:
                self.summary = f"Deep images: {depth.describe(pixel_range)} is black to white."
        if problems:
            raise InputError("\n".join(problems))


def render_as_its_own(dataset: Any) -> None:
    """Outside a run, scale a data set's deep images as training on it would."""
    scale = ImageScale()
    for leaf in leaves(dataset):
        scale.sample("train", leaf, None)
    rendering = scale.choose()
    for sample in scale.samples:
        if isinstance(sample.loader, LoadImage):
            sample.loader.rendering = rendering


def _describe(dataset: Any, rendering: Rendering) -> None:
    own_metainfo(dataset).update(rendering._asdict())
    for inner in wrapped(dataset):
        _describe(inner, rendering)


def _conflicts(sample: Sample, rendering: Rendering) -> Iterator[str]:
    is_deep, settled = any(image.values for image in sample.images), rendering.pixel_range
    if sample.is_stocks and is_deep and settled and settled != depth.UPPER_BITS:
        yield (
            f"The model takes {depth.describe(settled)} of a deep image as black to white, and "
            f"{sample.stage}_dataloader's LoadImageFromFile would not: {USE_OURS}."
        )


def _doubts(sample: Sample, rendering: Rendering) -> Iterator[str]:
    pixel_range = depth.UPPER_BITS if sample.is_stocks else rendering.pixel_range
    lost: Sequence[Measured] = [
        image
        for image in sample.images
        if image.values and pixel_range and depth.misfits(image.values, pixel_range)
    ]
    if pixel_range and lost:
        remedy = "metainfo.pixel_range sets another range."
        if sample.is_stocks:
            remedy = f"LoadImageFromFile knows no other range: {USE_OURS}."
        yield (
            f"{depth.describe(pixel_range)} is black to white, so deep images such as "
            f"{some([image.path for image in lost[:3]])} come out nearly blank. {remedy}"
        )
    transparent = [image.path for image in sample.images if image.see_through]
    if sample.is_stocks and transparent:
        yield (
            f"LoadImageFromFile drops the transparency of images such as {some(transparent[:3])}, "
            f"which hides dark shapes. To put them on white, {USE_OURS}."
        )
