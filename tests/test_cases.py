"""Scenes in which resting on the ground, or being solid, is the wrong guess. They use the shipped weights."""

import json
from pathlib import Path

import numpy as np

from volparts import Camera

CASES = Path(__file__).parent / "cases"
TRUTH = json.loads((CASES / "truth.json").read_text())  # in metres, in the camera's frame
CAMERA = Camera.from_focal(525, (640, 480))


def with_depth(model, name, camera=CAMERA):
    return model(CASES / f"{name}.jpg", camera, depth=CASES / f"{name}.depth.png")


def nearest(scene, true):
    return min(scene.parts, key=lambda part: np.linalg.norm(part.translation - true["centre"]))


def assert_found(scene, name, share, metres):
    for true in TRUTH[name]:
        part = nearest(scene, true)
        assert np.linalg.norm(part.translation - true["centre"]) < metres
        np.testing.assert_allclose(sorted(part.size), sorted(true["size"]), rtol=share, atol=0.004)


def degrees(cosine):
    return np.degrees(np.arccos(np.clip(cosine, -1, 1)))


def is_ground(scene, normal, height, metres):
    return degrees(scene.ground.normal @ normal) < 3 and abs(scene.ground.height - height) < metres


def test_a_held_box_stays_in_the_air(model):
    assert_found(with_depth(model, "hand"), "hand", 0.15, 0.02)


def test_things_on_an_upper_shelf_keep_their_sizes(model):
    assert_found(with_depth(model, "shelves", Camera.from_focal(560, (640, 480))), "shelves", 0.15, 0.02)


def test_a_propped_box_keeps_its_tilt(model):
    scene = with_depth(model, "tilted")
    assert_found(scene, "tilted", 0.15, 0.02)
    for true in TRUTH["tilted"]:
        cosines = np.abs(np.transpose(true["rotation"]) @ nearest(scene, true).rotation)
        assert degrees(cosines.max(1)).max() < 3


def test_a_tray_keeps_its_height_and_its_contents(model):
    assert_found(with_depth(model, "tray"), "tray", 0.2, 0.02)


def test_a_parcel_from_straight_above_reaches_the_floor(model):
    assert_found(with_depth(model, "overhead"), "overhead", 0.15, 0.02)


def test_the_ground_under_boxes_on_a_wall_is_the_floor(model):
    scene = with_depth(model, "wall_boxes")
    assert_found(scene, "wall_boxes", 0.15, 0.02)
    assert scene.ground is None or is_ground(scene, [0, -0.9337, -0.3579], 1.1, 0.05)


def test_the_ground_is_the_floor_or_the_ramp_and_no_mixture_of_them(model):
    scene = with_depth(model, "ramp")
    assert is_ground(scene, [0, -0.8654, -0.501], 0.6, 0.03) or is_ground(scene, [0, -0.7063, -0.708], 0.8122, 0.03)


def test_a_reflection_in_the_floor_is_no_part_of_a_thing(model):
    assert_found(model(CASES / "glossy.jpg", CAMERA).with_camera_height(0.28), "glossy", 0.2, 0.08)


def test_columns_seen_at_eye_level_have_positive_sizes_and_distances(model):
    parts = model(CASES / "colonnade.jpg").with_camera_height(1.6).parts
    assert parts and all(min(*part.size, part.translation[2]) > 0 for part in parts)


def test_a_newcomer_gets_an_id_and_an_object_that_no_earlier_frame_used(model):
    camera = Camera.from_focal(400, (480, 360))
    frames = [CASES / f"new_id_{number}.jpg" for number in range(3)]
    first = model(frames[0], camera)
    second, third = model(frames[1:], camera, previous=first)
    (newcomer,) = (part for part in third.parts if part.shows(np.array([[263, 135]]))[0])
    assert all(newcomer.id != part.id and newcomer.object != part.object for part in first.parts + second.parts)
