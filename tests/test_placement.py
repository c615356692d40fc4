"""One scene: the ground, one scale, the lens, measured depth, and the frames of a video."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest
import torch
import trimesh
import yourdfpy
from PIL import Image
from staging import CAMERA, PAPER, as_tensor, on_the_ground, placed, posed, scene_of, turn

from volparts import Camera, Scene, VolpartsError
from volparts.cli import main
from volparts.cues.padding import Padding
from volparts.cues.perspective import DEFAULT_SPREAD, estimate_zoom
from volparts.placement.relations import relate
from volparts.placement.tracking import REMEMBERED, continued

CASES, WIDE = Path(__file__).parent / "cases", Camera.from_focal(525, (640, 480))
BOX, CAN = ("cuboid", (0.7, 0.55, 0.3), (-0.3, 0, 0.15)), ("cylinder", (0.3, 0.3, 0.4), (-0.3, 0, 0.5))
BALL = ("ellipsoid", (0.4, 0.4, 0.4), (0.6, -0.3, 0.2))
FAR_BOX = ("cuboid", (0.4, 0.4, 0.5), (0.9, 0.7, 0.25), turn(0, 0, 0.3))


@pytest.fixture(scope="module")
def staged():
    return on_the_ground(BOX, CAN, BALL, FAR_BOX)


@pytest.fixture(scope="module")
def table(staged, frozen):
    return placed(staged, frozen)


@pytest.fixture(scope="module")
def measured(staged, frozen):
    return placed(staged, frozen, staged.depth)


def degrees(first, second):
    return np.degrees(np.arccos(min(np.dot(first, second), 1)))


def scale_of(part, true):
    return float(true.solid.translation.norm()) / np.linalg.norm(part.translation)


@pytest.mark.parametrize(("pitch", "roll"), [(0.25, 0), (0.6, 0.5), (1.0, -2)])
def test_objects_share_one_scale_and_correct_the_networks_ground(frozen, pitch, roll):
    staged = on_the_ground(BOX, CAN, BALL, FAR_BOX, pitch=pitch, roll=roll)
    scene, pairs = placed(staged, frozen, tilt=0.12)
    scales = [scale_of(*pair) for pair in pairs]
    assert len(scales) == 4 and np.ptp(np.log(scales)) < 0.05 and scene.parts[0].translation[2] == pytest.approx(1)
    assert degrees(scene.ground.normal, staged.up) < 2
    assert scene.ground.height * np.mean(scales) == pytest.approx(staged.height, rel=0.05)


def test_a_can_on_a_box_is_another_object_that_rests_on_it(table):
    scene, pairs = table
    box, can, *_ = (part for part, _ in pairs)
    assert [part.support for part, _ in pairs] == ["ground", "object", "ground", "ground"]
    assert len({part.object for part in scene.parts}) == 4
    assert [({*relation.parts}, relation.resting) for relation in scene.relations] == [({box.id, can.id}, can.id)]


def test_what_overhangs_its_support_near_the_horizon_does_not_slide_away_to_the_ground(frozen):
    tower, ledge = ("cuboid", (0.4, 0.4, 0.7), (0, 0, 0.35)), ("cuboid", (0.4, 0.4, 0.3), (0, -0.35, 0.85))
    _, pairs = placed(on_the_ground(tower, ledge, pitch=0.3), frozen)
    assert scale_of(*pairs[1]) == pytest.approx(scale_of(*pairs[0]), rel=0.1)


def test_a_cut_out_has_no_ground_and_its_objects_stay_free(staged, frozen):
    scene, _ = placed(replace(staged, height=None), frozen)
    assert scene.ground is None and {(part.support, round(part.translation[2], 4)) for part in scene.parts} == {
        ("none", 1)
    }
    assert len(scene.with_length(0.2).parts) == 1
    with pytest.raises(VolpartsError, match="no ground was found"):
        scene.with_camera_height(1)


def test_one_length_or_the_cameras_height_gives_metres_to_the_whole_scene(staged, table):
    scene, pairs = table
    for scaled in (scene.with_length(0.7, scene.parts.index(pairs[0][0])), scene.with_camera_height(staged.height)):
        assert (scaled.units, scaled.unscaled_parts) == ("metres", [])
        assert scaled.ground.height == pytest.approx(staged.height, rel=0.05)
        assert [scale_of(scaled.parts[part.id], true) for part, true in pairs] == pytest.approx([1] * 4, abs=0.05)


def test_depth_in_the_fit_gives_metres_and_holes_and_flying_pixels_do_not_drag_it(staged, frozen, measured):
    rng = np.random.default_rng(0)
    spoilt = staged.depth * rng.choice([0, 0.7, 1, 1.3], staged.depth.shape, p=[0.15, 0.05, 0.75, 0.05]).astype(
        np.float32
    )
    for scene, pairs in (measured, placed(staged, frozen, spoilt)):
        assert scene.units == "metres" and [scale_of(*pair) for pair in pairs] == pytest.approx([1] * 4, abs=0.01)
        assert degrees(scene.ground.normal, staged.up) < 0.5 and scene.ground.height == pytest.approx(
            staged.height, rel=0.01
        )


def test_glass_that_the_sensor_sees_through_stands_on_the_ground(staged, frozen):
    behind = on_the_ground(BOX, CAN, BALL).depth
    _, pairs = placed(staged, frozen, behind)
    assert scale_of(*pairs[3]) == pytest.approx(1, abs=0.02)


def test_a_result_keeps_its_ground_supports_and_lens(table, tmp_path):
    scene = replace(table[0], camera=Camera.default(CAMERA.size).estimated(1.1, 0.2))
    scene.save(tmp_path / "a.json")
    again, document = Scene.load(tmp_path / "a.json"), json.loads((tmp_path / "a.json").read_text())
    assert document["format"] == 3 and document["ground"] == {
        "normal": scene.ground.normal.tolist(),
        "height": scene.ground.height,
    }
    assert (again.camera.source, again.camera.focal_spread, again.relations) == ("estimated", 0.2, scene.relations)
    assert [part.support for part in again.parts] == [part.support for part in scene.parts]
    again.save(tmp_path / "b.json")
    assert (tmp_path / "b.json").read_bytes() == (tmp_path / "a.json").read_bytes()


@pytest.mark.parametrize("suffix", ["glb", "obj"])
def test_meshes_stand_level_on_a_node_named_ground(measured, tmp_path, suffix):
    measured[0].export(tmp_path / f"a.{suffix}")
    loaded = trimesh.load_scene(tmp_path / f"a.{suffix}", split_objects=True, group_material=False)
    heights = {mesh.metadata["node" if suffix == "glb" else "name"]: mesh.bounds[:, 1] for mesh in loaded.dump()}
    assert heights.pop("ground") == pytest.approx([0, 0], abs=1e-5)
    expected = [[0, 0.3], [0, 0.4], [0, 0.5], [0.3, 0.7]]
    np.testing.assert_allclose(sorted(heights.values(), key=lambda span: span[1]), expected, atol=0.03)


def test_a_glb_groups_an_objects_parts_and_has_the_camera_where_the_photo_was_taken(measured, staged, tmp_path):
    scene = replace(measured[0], parts=[replace(part, object=part.id // 2) for part in measured[0].parts])
    scene.export(tmp_path / "a.glb")
    content = (tmp_path / "a.glb").read_bytes()
    nodes = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])["nodes"]
    children = {node["name"]: [nodes[n]["name"][0] for n in node.get("children", [])] for node in nodes}
    assert (children["object_0"], children["object_1"]) == (["0", "1"], ["2", "3"])
    assert nodes[-1]["matrix"][12:15] == pytest.approx([0, staged.height, 0], abs=0.02)


def test_free_bodies_have_mass_and_stand_still(measured, tmp_path):
    measured[0].export(tmp_path / "a.xml", free=True)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "a.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    start = data.xpos.copy()
    mujoco.mj_step(model, data, 1000)
    assert model.nq == 4 * 7 and model.body_mass[1:].max() == pytest.approx(1000 * np.prod(BOX[1]), rel=0.1)
    assert np.linalg.norm(data.xpos - start, axis=1).max() < 0.02


def test_a_free_urdf_floats_each_object_and_fixes_its_parts_together(measured, tmp_path):
    scene = replace(measured[0], parts=[replace(part, object=part.id // 2) for part in measured[0].parts])
    scene.export(tmp_path / "a.urdf", free=True)
    robot = yourdfpy.URDF.load(str(tmp_path / "a.urdf"))
    assert [(joint.parent[0], joint.type) for joint in robot.robot.joints] == [
        *(("w", "fixed"), ("w", "floating"), ("0", "fixed"), ("w", "floating"), ("2", "fixed"))
    ]
    for part in scene.parts:
        centre = robot.get_transform(f"{part.id}_{part.volume}")[2, 3]
        assert centre == pytest.approx(scene.ground.normal @ part.translation + scene.ground.height, abs=1e-5)
    with pytest.raises(VolpartsError, match="which way is down"):
        replace(scene, ground=None).export(tmp_path / "b.urdf", free=True)


def test_an_unsure_network_leaves_the_default_lens_and_a_sure_one_replaces_it():
    K, field = torch.tensor(Camera.default((256, 256)).K).float().expand(2, 3, 3), torch.zeros(2, 6, 16, 20)
    field[:, 4, :, :16], field[0, 5], field[1, 5] = (2 * K[0, 0, 0] / 256).log(), 5, -5
    padding = Padding(np.array([[16, 16], [16, 16], [16, 20]]), K.device)
    unsure, sure, _ = estimate_zoom(field[[0, 1, 1], 4], field[[0, 1, 1], 5], padding, K[[0, 1, 1]]).tolist()
    assert unsure == pytest.approx([1, DEFAULT_SPREAD], abs=1e-3) and sure == pytest.approx([2, 0.01], abs=0.01)


@pytest.mark.parametrize("zoom", [0.7, 1.4])
def test_the_parts_correct_an_estimated_focal_length_and_never_a_given_one(frozen, zoom):
    staged = on_the_ground(BOX, CAN, BALL, FAR_BOX, camera=Camera.from_fov(60, (256, 256)), distance=2.3)
    guess = replace(staged.camera, source="default").estimated(zoom, 0.4)
    camera = placed(replace(staged, camera=guess), frozen)[0].camera
    assert abs(np.log(camera.K[0, 0] / staged.camera.K[0, 0])) < 0.12 and 0 < camera.focal_spread < 0.2
    given = replace(guess, source="given", focal_spread=0)
    assert placed(replace(staged, camera=given), frozen)[0].camera is given


def test_tensors_hold_the_estimated_camera_the_ground_and_the_objects(model, staged):
    scene, out = model(staged.image), model.predict(as_tensor(staged))
    objects = [part.object for part in scene.parts]
    assert scene.camera.source == "estimated" and len(objects) == 4 and len(set(objects)) > 2
    assert out.object[0].tolist() == [objects.index(number) for number in objects]
    np.testing.assert_allclose(out.K[0].detach(), scene.camera.K, rtol=0.05)
    assert degrees(out.ground[0, :3].numpy(force=True), scene.ground.normal) < 2


@pytest.mark.parametrize(
    ("name", "volume", "size"),
    [
        ("rod", "cylinder", (0.04, 0.04, 0.24)),
        ("phone", "cuboid", (0.008, 0.072, 0.15)),
        ("overhead_box", "cuboid", (0.08, 0.14, 0.2)),
        ("steep_box", "cuboid", (0.08, 0.14, 0.2)),
    ],
)
def test_rods_slabs_and_boxes_from_above_lie_on_the_table(model, name, volume, size):
    assert [part.volume for part in model(CASES / f"{name}.jpg", WIDE).parts] == [volume]
    (part,) = model(CASES / f"{name}.jpg", WIDE, depth=CASES / f"{name}.depth.png").parts
    assert (part.volume, part.support, sorted(part.size)) == (
        volume,
        "ground",
        pytest.approx(size, rel=0.05, abs=0.003),
    )


def test_the_side_that_points_at_the_camera_is_unseen(model):
    (part,) = model(CASES / "overhead_box.jpg", WIDE).parts
    (axis,) = part.unseen
    assert abs(part.rotation[2, "xyz".index(axis)]) > 0.97


def test_the_command_writes_a_scene_in_metres_from_the_cameras_height(model, tmp_path):
    arguments = ["K=525,525,319.5,239.5", "camera_height=0.8", "export=mjcf", "free=true", "overlay=false"]
    assert main(["infer", str(CASES / "box.jpg"), *arguments, f"output={tmp_path}"]) == 0
    assert Scene.load(tmp_path / "box.jpg.json").ground.height == pytest.approx(0.8)
    assert "freejoint" in (tmp_path / "box.jpg.mjcf").read_text()


def test_a_still_can_does_not_turn_over_between_frames(model):
    rng, still = np.random.default_rng(0), np.array(Image.open(CASES / "lying_can.jpg"))
    first, *rest = ((still + rng.normal(0, 2, still.shape)).clip(0, 255).astype(np.uint8) for _ in range(6))
    scenes = [model(first, WIDE)]
    scenes += model(rest, WIDE, previous=scenes[0])
    rotations = np.array([part.rotation for scene in scenes for part in scene.parts])
    assert (
        len(rotations) == 6
        and (np.einsum("nij,nij->n", rotations[1:], rotations[:-1]) > 1 + 2 * np.cos(np.radians(5))).all()
    )


def test_parts_keep_their_ids_and_a_new_one_gets_a_fresh_one():
    box, can, ball = (posed(name, at=(x, 0, 5)) for name, x in (("cuboid", -1.5), ("cylinder", 0), ("ellipsoid", 1.5)))
    before = scene_of(box, can).conformed()
    flipped = (box[0], box[1]._replace(rotation=box[1].rotation @ turn(0, 0, np.pi / 2), size=box[1].size[[1, 0, 2]]))
    after = continued(scene_of(ball, (can[0], can[1].scaled(torch.tensor(2.0))), flipped), before)
    assert [part.id for part in after.parts] == [2, 1, 0]
    np.testing.assert_allclose(after.parts[2].rotation, before.parts[0].rotation, atol=1e-5)
    np.testing.assert_allclose(after.parts[2].size, before.parts[0].size, atol=1e-5)


def test_a_newcomer_never_gets_the_id_of_what_left_and_a_missed_part_gets_its_own_back(tmp_path):
    box, can, ball = (posed(name, at=(x, 0, 5)) for name, x in (("cuboid", -1.5), ("cylinder", 0), ("ellipsoid", 1.5)))

    def after(*frames):
        scene = relate([scene_of(box, can)])[0]
        for frame in frames:
            continued(relate([replace(scene_of(*frame), volumes=PAPER)])[0], scene).save(tmp_path / "frame.json")
            scene = Scene.load(tmp_path / "frame.json")
        return [(part.id, part.object) for part in scene.parts]

    assert after([box], [box, ball]) == [(0, 0), (2, 2)]
    assert after([box], [], [box], [ball, can, box]) == [(2, 2), (1, 1), (0, 0)]
    assert after(*[[box]] * (REMEMBERED + 1), [box, can]) == [(0, 0), (2, 2)]


def test_the_systems_of_several_large_scenes_are_solved_after_a_worker_has_set_its_threads():
    program = """
import torch
from volparts.fitting.levenberg_marquardt import solve

torch.set_num_threads(2)
matrices = torch.randn(4, 300, 300) + 100 * torch.eye(300)
wanted = torch.randn(4, 300, 1)
torch.testing.assert_close(solve(matrices, matrices @ wanted), wanted, atol=1e-3, rtol=0)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
