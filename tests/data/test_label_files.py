"""What the label files of YOLO, VOC and LabelMe mean, and how their faults are named."""

import json
import math

import numpy as np
import pytest
from PIL import Image

from mmdino.data import CocoDataset, CocoMetric, LoadImage
from mmdino.data.reader import read_annotations
from mmdino.errors import InputError
from tests.label_files import labelme_text, put, voc_text

SIZE = 200, 100
CAT = [("cat", (10, 20, 30, 40))]
ROW = "0 0.125 0.4 0.15 0.4\n"  # the same box


@pytest.fixture
def read(tmp_path):
    """Writes the files, with an image a.jpg, and reads the folder."""

    def call(files, source="", **options):
        for name, text in ({"a.jpg": None} | files).items():
            if text is None:
                Image.new("RGB", SIZE).save(put(tmp_path / name, ""))
            else:
                put(tmp_path / name, text)
        return read_annotations(tmp_path / source, labels=options)

    return call


def boxes(annotations):
    return {p.file: [(box.name, box.xywh) for box in p.boxes] for p in annotations.images}


def said(annotations):
    return " ".join(annotations.remarks())


def shapes(*entries):
    keys = "label", "shape_type", "points", "group_id"
    return json.dumps({"shapes": [dict(zip(keys, entry, strict=False)) for entry in entries]})


@pytest.mark.parametrize(
    "row",
    [
        "0.0\t0.125  4e-1 .15 0.4",
        "0 0.05 0.2 0.2 0.3 0.1 0.6",
        "0 0.1 0.2 0.2 0.3 0.15 0.6 0.05 0.5",
        "0 0.125 0.4 0.15 0.4 0.9 0.9 2 0 0 0",
    ],
    ids=["untidy", "polygon", "rotated", "pose"],
)
def test_a_yolo_row_gives_its_enclosing_box(read, row):
    found = read({"a.txt": row, "data.yaml": "names: [cat]\nkpt_shape: [2, 3]"})
    assert boxes(found) == {"a.jpg": CAT}


def test_yaml_leaves_names_as_they_are_written(read):
    found = read({"a.txt": ROW, "data.yaml": "names: {0: no, 1: 007, 2: null, 5: 1.10}"})
    assert found.categories == {"no": 0, "007": 1, "null": 2, "1.10": 5}


def test_numbers_name_the_classes_of_yolo_if_nothing_else_does(read, tmp_path):
    put(tmp_path / "classes.txt", "of another data set")
    found = read({"set/a.jpg": None, "set/a.txt": f"1{ROW}2{ROW[1:]}"}, "set")
    assert found.categories == {"2": 2, "10": 10} and "so numbers do" in said(found)


def test_yolo_has_background_and_reports_labels_with_no_image(read):
    files = {"a.txt": ROW, "b.PNG": None, "b.txt": "\n", "c.jpg": None, "gone.txt": ROW}
    found = read(files | {"classes.txt": "cat", "README.txt": "Hello"})
    assert boxes(found) == {"a.jpg": CAT, "b.PNG": [], "c.jpg": []}
    assert "1 label file with no image: gone.txt." in said(found)


def test_other_folders_among_yolos_files_are_not_background(read):
    others = {"to do/b.jpg": None, "runs/detect/p/a.jpg": None, "runs/detect/p/labels/a.txt": ROW}
    found = read({"a.txt": ROW} | others)
    assert list(boxes(found)) == ["a.jpg"] and "Left out 1 image with no label" in said(found)


def test_each_folder_has_its_own_order_of_classes(read):
    files = {"a.txt": ROW, "classes.txt": "cat\ndog", "more/b.jpg": None}
    found = read(files | {"more/b.txt": "1" + ROW[1:], "more/classes.txt": "bird\ncat"})
    assert boxes(found) == {"a.jpg": CAT, "more/b.jpg": CAT}
    assert found.categories == {"cat": 0, "dog": 1, "bird": None}


def test_an_image_with_no_xml_may_only_be_unlabelled(read):
    files = {"a.xml": voc_text(CAT), "b.jpg": None, "b.xml": voc_text([]), "c.jpg": None}
    found = read(files)
    assert boxes(found) == {"a.jpg": CAT, "b.jpg": []} and found.images[0].size == SIZE
    assert "Left out 1 image with no label file: c.jpg" in said(found)
    assert "c.jpg" in boxes(read(files, background=True))


def test_the_name_inside_counts_only_where_the_files_own_does_not_tell(read):
    dog = [("dog", (1.5, 2.25, 30, 40))]
    files = {"a.xml": voc_text(CAT, image="b.jpg"), "b.jpg": None, "c.jpg": None, "c.png": None}
    files |= {"first.xml": voc_text(dog, image="B.JPG"), "c.xml": voc_text(CAT, image="c.png")}
    assert boxes(read(files)) == {"a.jpg": CAT, "b.jpg": dog, "c.png": CAT}


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_yolo_boxes_lie_on_the_picture_that_the_loader_gives(tmp_path, orientation):
    upright, exif = np.zeros((100, 200), np.uint8), Image.Exif()
    upright[20:60, 10:40], exif[274] = 255, orientation
    stored = np.rot90(upright, {3: 2, 6: 1, 8: 3}[orientation])
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif)
    put(tmp_path / "a.txt", ROW)
    dataset = CocoDataset(ann_file=str(tmp_path), data_prefix={"img": str(tmp_path)})
    record = LoadImage()(dataset.get_data_info(0))
    rows, columns = np.nonzero(record["img"][..., 0] > 127)
    bright = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert record["instances"][0]["bbox"] == bright
    assert ("EXIF turns" in " ".join(dataset.notes)) == (orientation != 3)


def test_a_difficult_object_is_neither_missed_nor_a_false_alarm(read, tmp_path):
    hard = voc_text([("cat", (100, 20, 30, 40))], extra="<difficult>1</difficult>")
    easy = voc_text(CAT, extra="<difficult>Unspecified</difficult>")
    found = read({"a.xml": easy, "b.jpg": None, "b.xml": hard})
    assert found.counts() == {"cat": 1} and "'difficult' set" in said(found)
    metric = CocoMetric(str(tmp_path))
    metric.dataset_meta = {"classes": ("cat",)}
    for on_hard in ([100, 20, 130, 60], None):
        results = [
            (
                {"width": 200, "height": 100},
                {"img_id": name, "bboxes": np.array([box or [0, 0, 1, 1]])}
                | {"scores": np.array([score if box else 0]), "labels": np.array([0])},
            )
            for name, box, score in (("a.jpg", [10, 20, 40, 60], 0.5), ("b.jpg", on_hard, 0.9))
        ]
        assert metric.compute_metrics(results)["bbox_mAP"] == 1


@pytest.mark.parametrize(
    "entry",
    [
        "<part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part><bndbox><ymax>60</ymax>"
        "<xmax> 40.0 </xmax><xmin>10</xmin><ymin>20</ymin></bndbox>",
        "<bndbox><xmin>5</xmin><ymin>25</ymin><xmax>45</xmax><ymax>55</ymax></bndbox><attributes>"
        "<attribute><name>rotation</name><value>90.0</value></attribute></attributes>",
        f"<robndbox><cx>25</cx><cy>40</cy><w>40</w><h>30</h><angle>{math.pi / 2}</angle>"
        "</robndbox>",
    ],
    ids=["with a part", "CVAT's rotation", "roLabelImg's"],
)
def test_vocs_objects(read, entry):
    text = f"<annotation><object>{entry}<name>cat</name></object></annotation>"
    assert boxes(read({"a.xml": text})) == {"a.jpg": CAT}


def test_labelmes_shapes(read):
    text = shapes(
        ("cat", "polygon", [[10, 20], [15, 25], [12, 30]], 1),
        ("ball", "circle", [[50, 50], [53, 54]]),
        ("cat", "polygon", [[40, 60], [35, 55], [30, 58]], 1),
        ("nose", "point", [[5, 5]], 1),
        ("__ignore__", None, [[0, 0], [9, 9], [0, 9]]),
        *[("box", "rectangle", [[x, 1], [x + 5, 6]], 2) for x in (1, 11)],
    )
    found = read({"a.json": text})
    rectangles = [("box", (1, 1, 5, 5)), ("box", (11, 1, 5, 5))]
    assert boxes(found)["a.jpg"] == [*CAT, ("ball", (45, 45, 10, 10)), *rectangles]
    assert found.categories == dict.fromkeys(["ball", "box", "cat"])
    assert "points and lines have no box" in said(found) and "Joined 1 shape" in said(found)


def test_boxes_meet_the_checks_of_cocos(read):
    odd = [("cat", (10, 10, 0, 5)), ("cat", (300, 10, 5, 5)), ("cat", (190, 10, 20, 5))]
    found = read({"a.json": labelme_text(CAT * 9 + odd, SIZE, "a.jpg")})
    assert found.counts() == {"cat": 10} and found.dropped == 2 and "past the" in said(found)


ENTITY = '<!DOCTYPE a [<!ENTITY x "cat">]><annotation><filename>&x;</filename></annotation>'


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": f"{ROW}\n0 25 40 30 40"}, r"a.txt, line 3: '0 25 40 30 40' is not in fractions"),
        ({"a.txt": "0 0,1 0,4 0,1 0,4"}, "decimal points"),
        ({"a.txt": "0 0.1 0.4 0.1 0.4 0.93"}, "could be a score"),
        ({"a.txt": ROW + "0 0.1 0.4"}, "has 3 numbers"),
        ({"a.txt": ROW + "0 0.1 0.4 nan 0.1"}, "not in fractions"),
        ({"a.txt": "0 0.1 0.4 0.1 0.4 0.1 0.1 2 0.2 0.2 2"}, "looks like a pose"),
        ({"a.txt": "0 0.7 0.7 0.9 0.9\n" * 10}, "look like corners"),
        ({"a.txt": "0 0.1 0.1 0.5 0.05\n" * 10}, "look like a top left corner"),
        ({"a.txt": "0.5 0.1 0.4 0.1 0.4"}, "a class's number"),
        ({"a.txt": "1" + ROW[1:], "obj.names": "cat"}, "class 1, but the names are for 0"),
        ({"a.txt": ROW.encode("utf-16")}, "Save it as UTF-8"),
        ({"a.txt": ROW, "classes.txt": "\n"}, "classes.txt is empty"),
        ({"a.txt": ROW, "a.png": None}, "could be the labels of"),
        ({"a.txt": ROW, "a.jpg.txt": ROW}, "has two label files"),
        ({"a.txt": ROW, "classes.txt": "cat", "obj.names": "dog"}, "different names"),
        ({"a.txt": ROW, "data.yaml": "nc: 2\nnames: [cat]"}, "nc: 2, but 1 name"),
        ({"a.txt": ROW, "data.yaml": "names: [cat"}, "as YAML"),
        ({"a.txt": ROW, "data.yaml": "names: [[cat]]"}, "must be a list of names"),
        ({"a.xml": ENTITY}, "declares an XML entity"),
        ({"a.xml": ENTITY.encode("utf-16")}, "declares an XML entity"),
        ({"a.xml": voc_text(CAT)[:-9]}, "a.xml as XML"),
        ({"a.xml": voc_text(CAT).replace("ymax", "y2")}, "object 1: it has no <ymax>"),
        ({"a.xml": voc_text(CAT).replace(">10<", ">1,5<")}, "'1,5' is not a number"),
        ({"a.xml": voc_text([("cat", (0.1, 0.1, 0.5, 0.5))])}, "look normalised"),
        ({"a.json": shapes(("cat", "polygon", [1, 2]))}, r"shapes\[0\]: \[1, 2\] is not two"),
        ({"a.json": shapes(("", "polygon", []))}, "needs a 'label'"),
        ({"a.json": shapes()[:-1]}, "a.json as JSON"),
    ],
)
def test_a_fault_is_named_with_its_file(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)


def test_a_link_back_up_is_not_followed(read, tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    assert boxes(read({"a.xml": voc_text(CAT)})) == {"a.jpg": CAT}
