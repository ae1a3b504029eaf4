"""`init` on YOLO, VOC and LabelMe exports gives the boxes of their COCO form, on every run."""

import json
import shutil
import unicodedata
from zipfile import ZipFile, ZipInfo

import pytest
from mmengine.config import Config

from mmdino.cli.main import main
from mmdino.data import archives
from mmdino.errors import InputError
from tests.exports import NAMES, Export, each
from tests.finetuning.configs import BRIEFLY, write_tiny_model
from tests.label_files import LAYOUTS, Twin, boxes_of, put, ultralytics
from tests.support import shared


@pytest.fixture
def twins(tmp_path):
    made = []
    for seed, split in enumerate("ab"):
        export = Export(tmp_path / "coco" / split, count=3, seed=seed)
        for image in list(export.images.iterdir()):
            image.rename(image.with_name(f"{split}é v1.{image.name}"))
        export.edit(each("images", file_name=f"{split}é v1.{{}}".format))
        made.append(Twin(export.file, export.images))
    return made


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def read(config):
    return [boxes_of(config, stage) for stage in ("train", "val")]


def expected(twins):
    return [twin.expected() for twin in twins]


def zipped(folder, file, inside=""):
    with ZipFile(file, "w") as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, inside + str(path.relative_to(folder)))
    return file


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_as_windows_and_macos_leave_it_gives_cocos_boxes(init, twins, data, layout):
    LAYOUTS[layout](data, *twins)
    for file in [path for path in data.rglob("*") if path.is_file() and path.suffix != ".jpg"]:
        text = file.read_text().replace("\n", " \r\n\r\n")
        file.write_bytes(f"{text}\r\n".encode("utf-8-sig"))
        if "é" in file.name:
            put(file.with_name(f"._{file.name}"), b"\0\5\26\7")
            name = unicodedata.normalize("NFD", file.stem) + file.suffix.upper()
            file.rename(file.with_name(name))
    before = sorted(data.rglob("*"))
    config, said = init(data)
    assert read(config) == expected(twins) and sorted(data.rglob("*")) == before
    is_yolo = "YOLO labels" in said
    assert config.metainfo.classes == (NAMES if is_yolo else tuple(sorted(NAMES)))
    assert ("with no image" in said) == ("folder of labels" in layout)
    assert "no list beside" not in said


@pytest.mark.parametrize("layout", ["Ultralytics", "Darknet", "devkit", "LabelMe beside"])
def test_a_moved_config_reads_todays_labels(init, twins, tmp_path, layout):
    LAYOUTS[layout](tmp_path / "old" / "data", *twins)
    init(tmp_path / "old" / "data", out=tmp_path / "old" / "my.py")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    train = twins[0]
    first = next(iter(train.boxes))
    train.boxes[first] = [("WBC", [1, 2, 30, 40])]
    shutil.copy(train.folder / first, train.folder / "added.jpg")
    train.boxes["added.jpg"], train.sizes["added.jpg"] = train.boxes[first], train.sizes[first]
    LAYOUTS[layout](tmp_path / "new" / "data", *twins)
    assert read(Config.fromfile(tmp_path / "new" / "my.py")) == expected(twins)


def test_a_copy_is_read_though_its_yaml_names_the_original(init, twins, data, tmp_path):
    ultralytics(tmp_path / "original", *twins)
    twins[0].boxes["aé v1.1.jpg"].pop()
    ultralytics(data, *twins, head=f"path: {tmp_path / 'original'}\n")
    assert read(init(data / "data.yaml")[0]) == expected(twins)


def test_a_yaml_may_lie_apart_and_its_download_is_not_run(init, refusal, twins, data, tmp_path):
    ultralytics(data, *twins, head=f"path: ../data\ndownload: touch {tmp_path / 'ran'}\n")
    file = put(tmp_path / "configs" / "cells.yaml", (data / "data.yaml").read_text())
    config, said = init(file)
    assert read(config) == expected(twins) and "from outside" in said
    shutil.rmtree(data)
    assert "are not there" in refusal(file, "--force") and not (tmp_path / "ran").exists()


def test_one_path_of_a_yaml_may_be_corrected_and_another_stale(init, twins, data):
    LAYOUTS["Roboflow"](data, *twins)
    put(data / "data.yaml", (data / "data.yaml").read_text().replace("../train", "train"))
    config, said = init(data)
    assert read(config) == expected(twins) and "Found nothing where data.yaml has test" in said


def test_classes_go_by_name_where_splits_number_them_differently(init, twins, data):
    twins[1].names.reverse()
    LAYOUTS["YOLO beside"](data, *twins)
    assert read(init(data)[0]) == expected(twins)


def test_a_new_class_stops_the_next_run(init, twins, data):
    LAYOUTS["VOC beside"](data, *twins)
    config, _ = init(data)
    twins[0].boxes["aé v1.1.jpg"].append(("Bacteria", [1, 1, 9, 9]))
    LAYOUTS["VOC beside"](data, *twins)
    with pytest.raises(InputError, match="'Bacteria', which it lacked"):
        read(config)


@pytest.mark.parametrize("layout", ["Darknet", "devkit"])
def test_labelled_images_that_no_list_has_are_reported(init, twins, data, layout):
    LAYOUTS[layout](data, *twins)
    del twins[0].boxes["aé v1.1.jpg"]
    LAYOUTS[layout](data, *twins)
    assert "1 labelled image that no list beside train.txt has: aé v1.1.jpg" in init(data)[1]


@pytest.mark.parametrize("layout", ["Darknet", "devkit"])
def test_a_listed_image_that_is_missing_stops_it(init, refusal, twins, data, layout):
    LAYOUTS[layout](data, *twins)
    for image in data.rglob("aé v1.2.jpg"):
        image.unlink()
    assert "1 image missing" in refusal(data)
    assert len(boxes_of(init(data, "--skip-bad-images")[0], "train")) == 2


def test_trainval_is_trained_on_if_there_is_no_val(init, twins, data):
    LAYOUTS["devkit"](data, *twins)
    next(data.rglob("val.txt")).unlink()
    train, val = read(init(data)[0])
    assert train | val == twins[0].expected() | twins[1].expected() and not train.keys() & val


def test_batches_in_one_folder_are_split_by_name(init, twins, data):
    for name, twin in zip(("monday", "tuesday"), twins, strict=True):
        twin.write("txt", data / name / "labels", data / name / "images")
    put(data / "classes.txt", "\n".join(NAMES))
    train, val = read(init(data)[0])
    assert train | val == twins[0].expected() | twins[1].expected() and not train.keys() & val


def test_a_config_inside_its_data_moves_without_it(init, twins, data, tmp_path):
    twins[0].write("xml", data, data)
    before = read(init(data, out=data / "my.py")[0])
    (tmp_path / "away").mkdir()
    for name in ("my.py", "my_mmdino"):
        (data / name).rename(tmp_path / "away" / name)
    assert read(Config.fromfile(tmp_path / "away" / "my.py")) == before


def test_two_formats_are_never_chosen_between_in_silence(init, refusal, twins, data):
    for layout in ("VOC beside", "LabelMe beside"):
        LAYOUTS[layout](data, *twins)
    assert "several formats" in refusal(data)
    assert read(init(data, "--format", "labelme")[0]) == expected(twins)
    Export(data)
    config, said = init(data, "--force")
    assert config.val_evaluator.ann_file.endswith("all.json") and "give --format voc" in said


def test_flags_name_folders_that_say_nothing(init, twins, data, tmp_path):
    for name, twin in zip("xy", twins, strict=True):
        twin.write("xml", data / name, tmp_path / "elsewhere")
    flags = "--train", "x", "--val", "y", "--images", tmp_path / "elsewhere"
    assert read(init(data, *flags)[0]) == expected(twins)


@pytest.mark.parametrize(("layout", "inside"), [("CVAT's YOLO", ""), ("devkit", "my set/")])
def test_a_zip_gives_the_same(init, twins, data, tmp_path, layout, inside):
    LAYOUTS[layout](data, *twins)
    file = zipped(data, tmp_path / "export.ZIP", inside)
    shutil.rmtree(data)
    assert read(init(file)[0]) == expected(twins)


def test_a_zip_keeps_corrections_and_a_new_export_is_noticed(init, export, tmp_path):
    def count(config):
        return sum(len(boxes) for part in read(config) for boxes in part.values())

    file = zipped(export.folder, tmp_path / "export.zip")
    config, _ = init(file)
    before, unpacked = count(config), next(tmp_path.glob("export_*/all.json"))
    content = json.loads(unpacked.read_bytes())
    unpacked.write_text(json.dumps(content | {"annotations": content["annotations"][1:]}))
    assert count(init(file, "--force")[0]) == before - 1
    zipped(export.add_boxes([1, 1, 9, 9]).folder, file)
    with pytest.raises(InputError, match="has changed since it was unpacked"):
        read(config)
    assert count(init(file, "--force")[0]) == before + 1
    assert len(json.loads(unpacked.read_bytes())["annotations"]) == before - 1


@pytest.mark.parametrize(
    ("name", "mode", "message"),
    [
        ("../up.txt", 0, "lead out of its folder"),
        ("a\\..\\..\\up.txt", 0, "lead out of its folder"),
        ("{}/up.txt", 0, "lead out of its folder"),
        ("link", 0o120777, "are links"),
        ("large" * 9, 0, "passes the limit"),
    ],
)
def test_a_zip_is_refused_before_anything_is_unpacked(
    refusal, tmp_path, monkeypatch, name, mode, message
):
    monkeypatch.setattr(archives, "MOST_BYTES", 40)
    entry = ZipInfo(name.format(tmp_path))
    entry.external_attr = mode << 16
    with ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("fine.txt", "")
        archive.writestr(entry, name)
    assert message in refusal(tmp_path / "export.zip")
    assert [path.name for path in tmp_path.iterdir()] == ["export.zip"]


def test_a_damaged_zip_leaves_nothing(refusal, export, tmp_path):
    file = zipped(export.folder, put(tmp_path / "z" / "export.zip", ""))
    file.write_bytes(file.read_bytes().replace(b"Platelets", b"Platelett"))
    assert "Cannot unpack" in refusal(file, out=file.with_name("my.py"))
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("layout", ["Ultralytics", "devkit"])
def test_real_labels_give_their_coco_twins_boxes(init, data, layout):
    bccd = shared("data", "bccd")
    twins = [Twin(bccd / "annotations" / f"{s}.json", bccd / "images") for s in ("train", "val")]
    if layout == "devkit":
        config, _ = init(shared("data", "bccd_voc"), "--images", bccd / "images")
    else:
        ultralytics(data, *twins)
        config, _ = init(data)
    assert read(config) == expected(twins)


def test_it_trains_tests_and_reports_with_no_edit(init, twins, data, tmp_path, monkeypatch):
    LAYOUTS["Roboflow"](data, *twins)
    monkeypatch.chdir(tmp_path)
    init(data, "--preset", "small", "--weights", write_tiny_model(tmp_path / "start"))
    main(["train", "my.py", *BRIEFLY])
    main(["test", "my.py", "work_dirs/my", "--cfg-options", "test_evaluator.outfile_prefix=out"])
    results = json.loads((tmp_path / "out.bbox.json").read_bytes())
    assert {row["image_id"] for row in results} == {f"valid/images/{n}" for n in twins[1].boxes}
    main(["report", "work_dirs/my", "--split", str(data / "train" / "labels"), "--out", "r"])
    assert "v1.2.jpg" in (tmp_path / "r" / "index.html").read_text()
