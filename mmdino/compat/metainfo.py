"""A data set's `metainfo` is a copy, and mmengine has no way to change the original."""

from typing import Any


def own_metainfo(dataset: Any) -> dict[str, Any]:
    """The dict itself. mmdet's ConcatDataset keeps a list if its parts differ, which few of
    mmdet's own classes can read, so that becomes the first part's dict.
    """
    dataset = vars(dataset).get("_dataset", dataset)  # as `num_batch_per_epoch` wraps it
    if isinstance(getattr(dataset, "_metainfo", None), list):
        dataset._metainfo = dataset._metainfo[0]
    return getattr(dataset, "_metainfo", {})
