"""What would make a data set fail, or mislead, only when a step reaches it."""

from collections.abc import Iterator, Sequence
from typing import Any

from mmcv.transforms import LoadImageFromFile
from mmdet.datasets import CocoDataset as StockCocoDataset
from mmengine import dist
from mmengine.logging import MMLogger

from mmdino.data.image_checks import Expected, check_images
from mmdino.data.reader import load_json
from mmdino.engine.classes import classes_of
from mmdino.errors import counted, some

Record = dict[str, Any]


def records_of(dataset: Any) -> list[Record]:
    """What the checks need of each image, which is far less than all its annotations."""
    records = []
    for index in range(len(dataset) if hasattr(dataset, "get_data_info") else 0):
        info = dataset.get_data_info(index)
        boxes = sum(not box.get("ignore_flag") for box in info.get("instances", ()))
        keys = "img_path", "img_id", "width", "height"
        records.append({key: info.get(key) for key in keys} | {"boxes": boxes})
    return records


def check_files(dataset: Any, records: Sequence[Record]) -> list[str]:
    """Each process of a run reads its share, and all learn every problem."""
    steps = getattr(getattr(dataset, "pipeline", None), "transforms", ())
    load = next((step for step in steps if type(step) is LoadImageFromFile), None)
    if load is None or load.ignore_empty or load.backend_args or load.file_client_args:
        return []
    images = [
        Expected(r["img_path"], (r["width"], r["height"]) if r["width"] else None)
        for r in records[dist.get_rank() :: dist.get_world_size()]
        if "://" not in r["img_path"]
    ]
    turns = load.color_type in ("color", "grayscale") and load.imdecode_backend in ("cv2", "pillow")
    shares = dist.all_gather_object(check_images(images, applies_exif=turns))
    for warning in (warning for share in shares for warning in share.warnings):
        MMLogger.get_current_instance().warning(warning)
    return [problem for share in shares for problem in share.problems]


def check_stock_labels(dataset: Any, records: Sequence[Record]) -> Iterator[str]:
    """Stock numbers the listed classes in the file's order, and passes over those it lacks."""
    if type(dataset) is not StockCocoDataset or dataset.test_mode:
        return
    classes = classes_of(dataset) or ()
    if classes != dataset.METAINFO["classes"] or len(dataset.cat_ids) != len(classes):
        categories = load_json(dataset.ann_file, dataset.backend_args)["categories"]
        names = [entry["name"] for entry in categories]
        if [name for name in names if name in classes] != list(classes):
            yield (
                f"The data set lists the classes {some(classes, 20)}, but {dataset.ann_file} has "
                f"{some(names, 20)}. CocoDataset would give boxes the wrong labels. Set its type "
                "to mmdino.CocoDataset, which goes by name."
            )
    if not any(record["boxes"] for record in records):
        MMLogger.get_current_instance().warning(
            f"CocoDataset kept no box of {dataset.ann_file}. mmdino.CocoDataset would say why."
        )


def warn_of_full_images(records: Sequence[Record], option: str, limit: int | None) -> None:
    if limit and (full := [record for record in records if record["boxes"] > limit]):
        MMLogger.get_current_instance().warning(
            f"{option} is {limit}, so some boxes cannot be found in {counted(len(full), 'image')} "
            f"with up to {max(record['boxes'] for record in full)}: "
            f"{some([record['img_path'] for record in full], 3)}."
        )
