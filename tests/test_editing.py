"""Pointing objects out, naming them, giving a ground, and going on from an edited scene."""

import json
import xml.etree.ElementTree as ET
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import trimesh
from PIL import Image
from staging import CAMERA, PAPER, from_cues, on_the_ground, perfect_cues, scene_of
from test_filling import LAMP

from volparts import Scene, VolpartsError
from volparts.cli import main
from volparts.draw import draw_overlay
from volparts.parts import Ground, Wall
from volparts.placement.relations import relate

BOX = ("cuboid", (0.6, 0.45, 0.3), (-0.75, 0.1, 0.15))
CAN = ("cylinder", (0.3, 0.3, 0.45), (0.8, -0.4, 0.225))
AWKWARD = '<b>Küche/../</b> & "${x}" #1'


@pytest.fixture(scope="module")
def staged():
    return on_the_ground(BOX, CAN, *LAMP, objects=[0, 1, 2, 2, 2], pitch=0.45, distance=4)


def mask_of(staged, number):
    return staged.solids.objects == number + 1


def box_of(staged, number):
    pixels = np.argwhere(mask_of(staged, number))[:, ::-1]
    return [*pixels.min(0).tolist(), *pixels.max(0).tolist()]


def true_centre(staged, number):
    return staged.parts[number].solid.translation.numpy()


@pytest.fixture
def found(staged, frozen):
    def run(**given):
        return from_cues(staged, perfect_cues(staged, solids=True), frozen, **given).scene

    return run


@pytest.mark.parametrize("kind", ["boxes", "points", "masks", "stacked masks", "labels"])
def test_several_prompts_make_one_scene_and_each_gets_its_whole_object_and_its_name(staged, found, kind):
    masks = [mask_of(staged, 0), mask_of(staged, 2)]
    prompts = {
        "boxes": {"box": [box_of(staged, 0), box_of(staged, 2)]},
        "points": {"point": [np.median(np.argwhere(mask)[:, ::-1], 0) for mask in masks]},
        "masks": {"mask": masks},
        "stacked masks": {"mask": np.array(masks)[:, None]},
        "labels": {"mask": np.uint8(3 * masks[0] + 7 * masks[1])},
    }
    scene = found(**prompts[kind], name=["crate", "lamp"]).with_camera_height(staged.height)
    (crate,) = (part for part in scene.parts if part.name == "crate")
    lamp = [part for part in scene.parts if part is not crate]
    assert {(part.name, part.object != crate.object) for part in lamp} == {("lamp", True)}
    assert len({part.object for part in lamp}) == 1 and scene.unexplained < 0.1
    for number, parts in ((0, [crate]), (2, lamp), (3, lamp), (4, lamp)):
        assert min(np.linalg.norm(part.translation - true_centre(staged, number)) for part in parts) < 0.15


def test_a_box_on_one_cube_of_a_tower_gives_that_cube_alone(frozen):
    staged = on_the_ground(*[("cuboid", (0.4, 0.4, 0.4), (0, 0, 0.2 + 0.4 * n)) for n in range(3)], pitch=0.3)
    pixels = np.argwhere(staged.parts[1].visible)[:, ::-1]
    cues = perfect_cues(staged, solids=True)
    (part,) = from_cues(staged, cues, frozen, depth=staged.depth, box=[*pixels.min(0), *pixels.max(0)]).scene.parts
    assert part.translation == pytest.approx(true_centre(staged, 1), abs=0.05)


def test_what_is_added_to_a_scene_takes_its_scale_and_leaves_the_rest_as_it_was(staged, found):
    first = found(box=box_of(staged, 0), name="crate").with_camera_height(staged.height)
    scene = found(start=first, box=box_of(staged, 1), name="can")
    crate, can = scene.parts
    assert [(part.id, part.object, part.name) for part in scene.parts] == [(0, 0, "crate"), (1, 1, "can")]
    assert np.array_equal(crate.translation, first.parts[0].translation) and scene.ground is first.ground
    assert (scene.units, can.support) == ("metres", "ground")
    assert can.translation == pytest.approx(true_centre(staged, 1), abs=0.1)
    assert len(first.parts) == 1


def test_an_edited_volume_is_fitted_again_and_nothing_is_added(staged, found, tmp_path):
    scene = found()
    can = min(scene.parts, key=lambda part: -part.translation[0])
    right = can.volume, can.size
    scene.remove(next(part.id for part in scene.parts if part.object != can.object))
    can.volume = "ellipsoid"
    can.name = "mine"
    scene.save(tmp_path / "a.json")
    wrong = found(start=tmp_path / "a.json")
    assert [(part.id, part.object) for part in wrong.parts] == [(part.id, part.object) for part in scene.parts]
    for before, after in zip(scene.parts, wrong.parts, strict=True):
        assert np.array_equal(before.size, after.size) == (before is not can)
    edited = wrong.parts[scene.parts.index(can)]
    assert (edited.volume, edited.fitted_as, edited.name) == ("ellipsoid", "ellipsoid", "mine")
    edited.volume = right[0]
    assert found(start=wrong).parts[scene.parts.index(can)].size == pytest.approx(right[1], rel=0.15)


def test_removing_a_part_removes_its_relations(found, tmp_path):
    scene = found()
    gone = scene.relations[0].parts[0]
    by_hand = replace(scene, parts=[part for part in scene.parts if part.id != gone])
    scene.remove(gone)
    for edited in (scene, by_hand):
        edited.save(tmp_path / "a.json")
        again = Scene.load(tmp_path / "a.json")
        assert gone not in [part.id for part in again.parts] + [n for own in again.relations for n in own.parts]
    with pytest.raises(VolpartsError, match=f"no part {gone}"):
        scene.remove(gone)


def test_a_given_up_or_ground_is_never_changed_and_a_height_gives_metres(staged, found):
    tilted = np.array([0.05, *staged.up[1:]])
    assert found(up=3 * tilted).ground.normal == pytest.approx(tilted / np.linalg.norm(tilted), abs=1e-12)
    for depth in (None, staged.depth):
        scene = found(ground=(staged.up, staged.height), depth=depth)
        assert (scene.units, scene.ground.height) == ("metres", staged.height)
        assert min(np.linalg.norm(part.translation - true_centre(staged, 0)) for part in scene.parts) < 0.05


def test_a_given_ground_places_a_cut_out(staged, frozen):
    cut_out = replace(staged, height=None)
    scene = from_cues(cut_out, perfect_cues(cut_out, solids=True), frozen, ground=(staged.up, staged.height)).scene
    assert min(np.linalg.norm(part.translation - true_centre(staged, 0)) for part in scene.parts) < 0.1


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"box": [[0, 0, 9, 9], [5, 5, 2, 9]]}, "x0 < x1"),
        ({"box": [[0, 0, 9, 9], [0, 0, 9]]}, "box must be x0,y0,x1,y1"),
        ({"box": []}, "box must be x0,y0,x1,y1"),
        ({"point": [[5, 5], [900, 5]]}, "point 2 holds no pixel"),
        ({"box": [[0, 0, 9, 9]] * 2, "name": "a"}, "there are 1 for 2"),
        ({"box": [0, 0, 9, 9], "name": [3]}, "must be text"),
        ({"name": "a"}, "name needs a box"),
        ({"mask": []}, "empty list"),
        ({"up": (0, 0, 0)}, "must not be 0,0,0"),
        ({"up": (0, -1, 0), "ground": ((0, -1, 0), 1)}, "not both"),
        ({"ground": ((0, -1, 0), -1)}, "ground's height"),
        ({"start": 3}, "must be a Scene"),
        ({"start": "nowhere.json"}, "nowhere.json"),
    ],
)
def test_bad_prompts_are_refused_with_their_cause(model, staged, given, cause):
    with pytest.raises(VolpartsError, match=cause):
        model(staged.image, CAMERA, **given)


def test_a_start_belongs_to_its_photo_however_that_is_saved(model, staged, found, tmp_path):
    scene = found()
    Image.fromarray(staged.image).save(tmp_path / "a.jpg", quality=50)
    assert len(model(tmp_path / "a.jpg", start=scene).parts) == len(scene.parts)
    for other in (staged.image[:, ::-1], staged.image[:200]):
        with pytest.raises(VolpartsError, match="start belongs to another photo"):
            model(other, start=scene)


def test_a_name_reaches_the_overlay_and_every_export_as_text(staged, found, tmp_path):
    plain = found(box=box_of(staged, 0)).with_camera_height(1)
    scene = replace(plain, parts=[replace(part, name=AWKWARD) for part in plain.parts])
    assert draw_overlay(staged.image, scene) != draw_overlay(staged.image, plain)
    scene.export(tmp_path / "a.glb")
    assert {f"object_0_{AWKWARD}", f"0_{AWKWARD}_cuboid"} < set(trimesh.load(tmp_path / "a.glb").graph.nodes)
    scene.export(tmp_path / "a.obj")
    assert "\no object_0_<b>Küche/../</b>_&_" in (tmp_path / "a.obj").read_text()
    scene.export(tmp_path / "a.xml", free=True)
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "a.xml")).body(1).name == f"object_0_{AWKWARD}"
    scene.export(tmp_path / "a.urdf", free=True)
    robot = ET.parse(tmp_path / "a.urdf")
    assert f"0_{AWKWARD}_cuboid" in [link.get("name") for link in robot.iter("link")]
    assert all("Küche" not in own.get("filename") for own in robot.iter("body_file"))


def test_the_command_names_objects_and_goes_on_from_its_own_result(model, staged, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(staged.image).save("a.png")
    boxes = json.dumps([box_of(staged, 0), box_of(staged, 1)])
    assert main(["infer", "a.png", f"box={boxes}", 'name=crate,"can, tall"', "fov=40", "output=out"]) == 0
    first = Scene.load("out/a.png.json")
    assert {part.name for part in first.parts} == {"crate", "can, tall"}
    again = ["infer", "a.png", "start=out/a.png.json", "output=out", "report=true"]
    assert main([*again, f"box={box_of(staged, 2)}", f"name={AWKWARD}"]) == 0
    scene = Scene.load("out/a.png.json")
    assert [part.name for part in scene.parts[:2]] == [part.name for part in first.parts]
    assert {part.name for part in scene.parts[2:]} == {AWKWARD} and "Küche" in (tmp_path / "out/parts.csv").read_text()

    before = (tmp_path / "out/a.png.json").read_bytes()
    assert main([*again, "box=900,900,950,950"]) == 1
    assert (tmp_path / "out/a.png.json").read_bytes() == before


def test_a_manifests_record_holds_prompts(model, staged, tmp_path):
    Image.fromarray(staged.image).save(tmp_path / "a.png")
    for name, extra, count in (("crate", [], 1), ("case", [], 1), ("case", ["use_prompts=false"], 3)):
        (tmp_path / "m.json").write_text(json.dumps([{"file": "a.png", "box": box_of(staged, 0), "name": name}]))
        assert main(["infer", str(tmp_path / "m.json"), f"output={tmp_path / 'out'}", *extra]) == 0
        parts = Scene.load(tmp_path / "out/a.png.json").parts
        assert (len({part.object for part in parts}), parts[0].name) == (count, None if extra else name)


@pytest.mark.parametrize("name", ["cuboid", "cylinder", "tapered_cylinder"])
def test_a_hollow_that_holds_something_is_exported_open_and_its_contents_stay_in_it(name, tmp_path):
    staged = on_the_ground((name, (0.9, 0.9, 0.3), (0, 0, 0.15)), ("cylinder", (0.15, 0.15, 0.5), (0.05, 0, 0.26)))
    scene = scene_of(*((part.volume, part.solid) for part in staged.parts), units="metres")
    scene.parts[1].object = 1
    (scene,) = relate([replace(scene, objects_from="cues", ground=Ground(staged.up.astype(float), staged.height))])
    assert [part.open_side for part in scene.parts] == ["+z", None]
    scene.export(tmp_path / "a.glb")
    pieces = [mesh for mesh in trimesh.load(tmp_path / "a.glb").dump() if mesh.metadata["node"].startswith("0_")]
    assert sum(piece.volume for piece in pieces) < 0.2 * 0.9 * 0.9 * 0.3
    np.testing.assert_allclose(trimesh.util.concatenate(pieces).bounds[:, 1], [0, 0.3], atol=0.01)

    scene.export(tmp_path / "a.xml", free=True)
    world = mujoco.MjModel.from_xml_path(str(tmp_path / "a.xml"))
    data = mujoco.MjData(world)
    mujoco.mj_forward(world, data)
    start = data.xpos.copy()
    mujoco.mj_step(world, data, 500)
    assert np.linalg.norm(data.xpos - start, axis=1).max() < 0.01


def test_a_wall_is_a_fixed_slab_that_stands_back_from_the_parts(tmp_path):
    ball = PAPER["ellipsoid"], on_the_ground(("ellipsoid", (0.4, 0.4, 0.4), (0, 0, 0))).parts[0].solid
    scene = scene_of(ball, units="metres")
    depth = scene.parts[0].translation[2] + 0.1
    corners = np.array([[-2, 2, depth], [2, 2, depth], [2, -2, depth], [-2, -2, depth]])
    scene.walls = [Wall(np.array([0, 0, -1.0]), depth, corners)]
    for suffix in ("xml", "urdf"):
        scene.export(tmp_path / f"a.{suffix}", camera_to_world=np.eye(4))
        world = mujoco.MjModel.from_xml_path(str(tmp_path / f"a.{suffix}"))
        data = mujoco.MjData(world)
        mujoco.mj_forward(world, data)
        assert data.geom_xpos[0, 2] - world.geom_size[0, 2] == pytest.approx(depth + 0.1, abs=0.01)
