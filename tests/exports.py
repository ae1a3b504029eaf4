"""A small COCO-format export, and untidy forms of it that mean the same."""

import json

import numpy as np
from PIL import Image

NAMES = ("RBC", "WBC", "Platelets")
WIDTH, HEIGHT = 64, 48


class Export:
    def __init__(self, folder, file="all.json", images="images", count=4, seed=0):
        self.folder, self.file, self.images = folder, folder / file, folder / images
        self.images.mkdir(parents=True, exist_ok=True)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(seed)
        content = {"images": [], "annotations": []}
        content["categories"] = [{"id": n, "name": name} for n, name in enumerate(NAMES, 1)]
        for image in range(1, count + 1):
            pixels = rng.integers(0, 256, (HEIGHT, WIDTH, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(self.images / f"{image}.jpg")
            size = {"width": WIDTH, "height": HEIGHT}
            content["images"].append({"id": image, "file_name": f"{image}.jpg"} | size)
            for label in range(1 + image % 3):
                box = {"bbox": [18 * label + image % 5, 5 + 9 * label, 14, 12], "area": 168}
                ids = {"id": len(content["annotations"]) + 1, "image_id": image}
                content["annotations"].append(ids | box | {"category_id": label + 1, "iscrowd": 0})
        self.file.write_text(json.dumps(content))

    def edit(self, change):
        """`change` edits the content in place, and may return the bytes to write."""
        content = json.loads(self.file.read_bytes())
        written = change(content)
        self.file.write_bytes(written if type(written) is bytes else json.dumps(content).encode())
        return self

    def add_boxes(self, *boxes):
        added = [
            {"id": 100 + n, "image_id": 1, "category_id": 1, "bbox": box, "iscrowd": 0}
            for n, box in enumerate(boxes)
        ]
        return self.edit(lambda content: content["annotations"].extend(added))


def each(part, **changes):
    """Maps each named field of a part's entries. None removes it."""

    def change(content):
        for entry in content[part]:
            for key, mapping in changes.items():
                entry[key] = mapping and mapping(entry.get(key))
                if mapping is None:
                    del entry[key]

    return change


def together(*changes):
    return lambda content: [change(content) for change in changes]


def with_dummy(name):
    return together(
        each("categories", supercategory=lambda _: name),
        lambda c: c["categories"].insert(0, {"id": 0, "name": name, "supercategory": "none"}),
    )


def as_cvat(content):
    """As CVAT exports objects that were drawn as masks."""
    for entry in content["annotations"]:
        mask = {"counts": [0, WIDTH * HEIGHT], "size": [HEIGHT, WIDTH]}
        entry.update(iscrowd=1, segmentation=mask, attributes={"occluded": False, "rotation": 30})


def an_entry_for_each_box(content):
    images = {image["id"]: image for image in content["images"]}
    content["images"] = [images[b["image_id"]] | {"id": b["id"]} for b in content["annotations"]]
    for box in content["annotations"]:
        box["image_id"] = box["id"]


def everything_twice(content):
    content["images"] += [
        image | {"id": -image["id"], "file_name": f"./{image['file_name']}"}
        for image in content["images"]
    ]
    content["annotations"] += [b | {"image_id": -b["image_id"]} for b in content["annotations"]]


SAME_AS_CLEAN = {
    "CVAT's masks": as_cvat,
    "an image entry for each box": an_entry_for_each_box,
    "everything twice": everything_twice,
    "a rotation that is no angle": each("annotations", attributes=lambda _: {"rotation": "left"}),
    "byte-order mark": lambda content: json.dumps(content).encode("utf-8-sig"),
    "UTF-16": lambda content: json.dumps(content).encode("utf-16"),
    "categories reversed": lambda content: content["categories"].reverse(),
    "dummy category": with_dummy("cells"),
    "dummy with a real name": with_dummy("RBC"),
    "named images": together(
        each("images", id="img_{}".format), each("annotations", image_id="img_{}".format)
    ),
    "named annotations": each("annotations", id="ann-{}".format),
    "annotations from 0": each("annotations", id=lambda key: key - 1),
    "one annotation id": each("annotations", id=lambda _: 1),
    "categories from 0": together(
        each("categories", id=lambda key: key - 1),
        each("annotations", category_id=lambda key: key - 1),
    ),
    "quoted category_id": each("annotations", category_id=str),
    "quoted image_id": each("annotations", image_id=str),
    "float image_id": each("annotations", image_id=float),
    "quoted numbers": together(
        each("images", width=str, height=str),
        each("annotations", bbox=lambda box: list(map(str, box)), area=str, iscrowd=str),
    ),
    "spaces around names": each("categories", name=" {} ".format),
    "no area": each("annotations", area=None),
    "area 0": each("annotations", area=lambda _: 0),
    "no iscrowd": each("annotations", iscrowd=None),
    "backslashes": each("images", file_name=".\\{}".format),
}
