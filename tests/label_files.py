"""COCO-format content, written again as other tools lay it out."""

import json
import shutil
from xml.sax.saxutils import escape

from mmdet.registry import DATASETS


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if type(text) is bytes else text.encode())
    return path


def voc_text(boxes, size=(0, 0), image="stale.jpg", extra=""):
    objects = "".join(
        f"<object><name>{escape(name)}</name>{extra}<bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
        for name, (x, y, w, h) in boxes
    )
    return (
        f'<?xml version="1.0"?>\n<annotation>\n<filename>{image}</filename><path>C:\\old</path>\n'
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>\n"
    )


def labelme_text(boxes, size, image):
    # Drawn from the bottom right corner.
    shapes = [
        {"label": name, "points": [[x + w, y + h], [x, y]], "shape_type": "rectangle"}
        for name, (x, y, w, h) in boxes
    ]
    content = {"shapes": shapes, "imagePath": f"..\\old\\{image}", "imageData": None}
    content |= {"imageWidth": size[0], "imageHeight": size[1]}
    return json.dumps(content, indent=1, ensure_ascii=False)


class Twin:
    """The content of a COCO-format file, whose images are in `folder`."""

    def __init__(self, file, folder):
        content, self.folder = json.loads(file.read_bytes()), folder
        names = {entry["id"]: entry["name"] for entry in content["categories"]}
        self.names = list(names.values())
        self.sizes = {p["file_name"]: (p["width"], p["height"]) for p in content["images"]}
        self.boxes = {name: [] for name in self.sizes}
        files = {p["id"]: p["file_name"] for p in content["images"]}
        for box in content["annotations"]:
            self.boxes[files[box["image_id"]]].append((names[box["category_id"]], box["bbox"]))

    def text(self, suffix, image):
        boxes, (width, height) = self.boxes[image], self.sizes[image]
        if suffix == "xml":
            return voc_text(boxes, (width, height))
        if suffix == "json":
            return labelme_text(boxes, (width, height), image)
        return "".join(
            f"{self.names.index(name)} {(x + w / 2) / width:.6f} {(y + h / 2) / height:.6f} "
            f"{w / width:.6f} {h / height:.6f}\n"
            for name, (x, y, w, h) in boxes
        )

    def write(self, suffix, labels, images):
        images.mkdir(parents=True, exist_ok=True)
        for image in self.boxes:
            shutil.copyfile(self.folder / image, images / image)
            put(labels / f"{image.rpartition('.')[0]}.{suffix}", self.text(suffix, image))

    def listing(self, line):
        return "".join(f"{line.format(n, stem=n.rpartition('.')[0])}\n" for n in self.boxes)

    def expected(self):
        return {
            image: [(name, [x, y, x + w, y + h]) for name, (x, y, w, h) in boxes if w and h]
            for image, boxes in self.boxes.items()
        }


def boxes_of(config, stage):
    """What a run gets, in the form of `Twin.expected`."""
    dataset = DATASETS.build(config[f"{stage}_dataloader"].dataset)
    names = dataset.metainfo["classes"]
    return {
        info["img_path"].rpartition("/")[2]: [
            (names[box["bbox_label"]], box["bbox"]) for box in info["instances"]
        ]
        for info in map(dataset.get_data_info, range(len(dataset)))
    }


def ultralytics(root, train, val, head="path: ../datasets/gone\n"):
    for split, twin in (("train", train), ("val", val)):
        twin.write("txt", root / "labels" / split, root / "images" / split)
    names = "".join(f"  {n}: {name}\n" for n, name in reversed(list(enumerate(train.names))))
    put(root / "data.yaml", f"{head}train: images/train\nval: images/val\ntest:\nnames:\n{names}")


def roboflow(root, train, val):
    for split, twin in (("train", train), ("valid", val)):
        twin.write("txt", root / split / "labels", root / split / "images")
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    put(root / "data.yaml", f"{paths}\nnc: {len(train.names)}\nnames: {train.names}\n")
    put(root / "README.roboflow.txt", "Exported\n")


def lists_in_yaml(root, train, val):
    for split, twin in (("Train", train), ("Validation", val)):
        twin.write("txt", root / "labels", root / "images")
        put(root / f"{split}.txt", twin.listing("./images/{}"))
    put(
        root / "set.yml",
        f"path: .\nTrain: Train.txt\nValidation: [Validation.txt]\nnames: {train.names}",
    )


def cvat_yolo(root, train, val):
    for split, twin in (("train", train), ("valid", val)):
        twin.write("txt", *[root / f"obj_{split}_data"] * 2)
        put(root / f"{split}.txt", twin.listing(f"data/obj_{split}_data/{{}}"))
    put(root / "obj.names", "\n".join(train.names))
    lines = "classes = 3\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n"
    put(root / "obj.data", lines)


def darknet(root, train, val):
    for split, twin in (("train", train), ("val", val)):
        twin.write("txt", *[root / "data" / "obj"] * 2)
        put(root / "data" / f"{split}.txt", twin.listing("C:\\darknet\\data\\obj\\{}"))
    put(root / "data" / "obj.names", "\n".join(train.names))


def devkit(root, train, val):
    root /= "VOCdevkit/VOC2007"
    lists = {"train": train.listing("{stem}"), "val": val.listing("{stem}")}
    for twin in (train, val):
        twin.write("xml", root / "Annotations", root / "JPEGImages")
        twin.write("xml", root / "Annotations", root / "SegmentationClass")
    lists |= {"trainval": "".join(lists.values()), "RBC_train": train.listing("{stem} -1")}
    for name, text in lists.items():
        put(root / "ImageSets" / "Main" / f"{name}.txt", text)


def folders(suffix, labels, images):
    def write(root, train, val):
        for split, twin in (("train", train), ("val", val)):
            twin.write(suffix, root / labels.format(split), root / images.format(split))
            if suffix == "txt":
                put(root / labels.format(split) / "classes.txt", "\n".join(twin.names))

    return write


LAYOUTS = {
    "Ultralytics": ultralytics,
    "Roboflow": roboflow,
    "lists in a yaml": lists_in_yaml,
    "CVAT's YOLO": cvat_yolo,
    "Darknet": darknet,
    "YOLO beside": folders("txt", "{}", "{}"),
    "YOLO with one folder of images": folders("txt", "labels/{}", "images"),
    "VOC with one folder of labels": folders("xml", "annotations", "images/{}"),
    "devkit": devkit,
    "VOC beside": folders("xml", "{}", "{}"),
    "VOC apart": folders("xml", "{}_xml", "photos/{}"),
    "LabelMe beside": folders("json", "{}", "{}"),
    "LabelMe apart": folders("json", "{}/ann", "{}/img"),
}
