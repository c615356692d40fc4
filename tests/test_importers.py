"""Labels as other tools write them."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from volparts.cli import main
from volparts.data.manifests import read_manifest
from volparts.data.records import open_record
from volparts.io.depth import read_depth

SQUARE = [[2, 2], [9, 2], [9, 9], [2, 9]]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        content.save(name) if isinstance(content, Image.Image) else Path(name).write_text(json.dumps(content))


def imported(*arguments):
    assert main(["import", *arguments, "output=out/all.json", "complete=true"]) == 0
    return read_manifest(Path("out/all.json"), labels=True)


def embedded(picture):
    content = io.BytesIO()
    picture.save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()


def shape(label, kind="polygon", points=SQUARE, group=None, **others):
    return {"label": label, "shape_type": kind, "points": points, "group_id": group, **others}


def labelme(*shapes):
    write({"set/a.png": Image.new("RGB", (40, 30)), "set/a.json": {"imagePath": "a.png", "shapes": shapes}})
    return imported("labelme", "set")[0]


def test_a_labelme_instance_is_a_label_and_a_group_id():
    shapes = [shape("cuboid", group=1), shape("cylinder", group=1), shape("cuboid", "oriented_rectangle", group=1)]
    record = labelme(*shapes, shape("cuboid"), shape("_background_"), shape("cuboid", "point", [[3, 3]], 1))
    assert [(part.volume, len(part.faces)) for part in record.parts] == [("cuboid", 2), ("cylinder", 1), ("cuboid", 1)]
    assert record.complete


@pytest.mark.parametrize("other", [shape("__ignore__"), shape("rod", "line", SQUARE[:2]), shape("rod", "linestrip")])
def test_what_is_marked_but_is_no_part_leaves_the_labels_incomplete(other):
    record = labelme(shape("cuboid"), other)
    assert [part.volume for part in record.parts] == ["cuboid"] and not record.complete


def test_a_labelme_mask_is_traced():
    mask = embedded(Image.fromarray(np.pad(np.ones((4, 6), np.uint8), 1)))
    (face,) = labelme(shape("cuboid", "mask", [[10.4, 20], [17.4, 25]], mask=mask)).parts[0].faces
    assert sorted(face) == [[11, 21], [11, 24], [16, 21], [16, 24]]


def test_a_picture_within_its_label_file_is_taken_out():
    picture = Image.new("RGB", (40, 30), "red")
    write({"set/B.JSON": {"imagePath": "C:\\b.png", "imageData": embedded(picture), "shapes": [shape("cuboid")]}})
    (record,) = imported("labelme", "set")
    assert open_record(record).image.tobytes() == picture.tobytes()


def test_labels_are_found_through_links_and_past_hidden_copies():
    document = {"imagePath": "C:\\Users\\me\\a.png", "shapes": [shape("cuboid")]}
    write({"real/a.png": Image.new("RGB", (40, 30)), "real/a.json": document, "set/.checkpoints/a.json": document})
    Path("set/linked").symlink_to("../real")
    assert [record.path.resolve() for record in imported("labelme", "set")] == [Path("real/a.png").resolve()]


def test_an_edited_manifest_is_not_replaced():
    labelme(shape("cuboid"))
    Path("out/all.json").write_text("[]")
    assert main(["import", "labelme", "set", "output=out/all.json"]) == 2 and Path("out/all.json").read_text() == "[]"


def test_bop_with_several_cameras_tiff_depth_and_cad_models():
    model = {f"{kind}_{axis}": value for axis in "xyz" for kind, value in [("min", -20), ("size", 40)]}
    write({"models_cad/models_info.json": {"4": model}})
    Path("objects.yaml").write_text("4: off")
    instance = {"obj_id": 4, "cam_R_m2c": np.eye(3).ravel().tolist(), "cam_t_m2c": [0, 0, 500]}
    for camera, kind, focal in [("cam1", "rgb", 50), ("xyz", "gray", 60)]:
        files = {
            f"scene_gt_{camera}.json": {"7": [instance, instance]},
            f"scene_gt_info_{camera}.json": {"7": [{"visib_fract": 1}, {"visib_fract": 0.1}]},
            f"scene_gt_coco_{camera}.json": {},
            f"scene_camera_{camera}.json": {"7": {"cam_K": [focal, 0, 8, 0, focal, 8, 0, 0, 1], "depth_scale": 0.1}},
            f"{kind}_{camera}/000007.tif": Image.new("L", (40, 30)),
            f"depth_{camera}/000007.tif": Image.new("I;16", (40, 30), 5000),
        }
        write({f"val/000000/{name}": content for name, content in files.items()})
    records = imported("bop", "val", "objects=objects.yaml")
    assert [open_record(record).camera.K[0, 0] for record in records] == [50, 60]
    for record in records:
        assert [part.volume for part in record.parts] == ["off"]
        assert read_depth(record.depth, record.size, record.depth_scale) == pytest.approx(0.5)


def test_a_manifest_saved_on_windows_finds_its_files():
    write(
        {
            "set/images/a.png": Image.new("RGB", (4, 3)),
            "set/m.json": [{"file": ".\\images\\a.png", "mask": "images\\a.png"}],
        }
    )
    (record,) = read_manifest(Path("set/m.json"))
    assert record.path == record.mask == Path("set/images/a.png")
