"""Render, recover with the shipped weights, and compare."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from staging import PAPER, from_true_faces, overlap, posed, stage, two_touching_boxes, well_seen

import volparts
from volparts.experiments.evaluation.matching import box_iou, pose_errors, projected_box


@pytest.mark.parametrize("at", [(0, 0, 2.2), (0.5, -0.4, 3)], ids=["centred", "aside"])
@pytest.mark.parametrize("name", PAPER)
def test_true_faces_give_back_every_volume(frozen, name, at):
    truth = well_seen(name, at=at)
    (part,) = from_true_faces(stage(truth), frozen).parts
    assert part.volume == name
    assert overlap(part, truth) > 0.85


@pytest.mark.parametrize("name", PAPER)
def test_the_look_up_alone_comes_close(frozen, name):
    truth, unrefined = well_seen(name), replace(frozen, settings=replace(frozen.settings, refinement_steps=0))
    assert overlap(from_true_faces(stage(truth), unrefined).parts[0], truth) > 0.6


def test_one_box_is_one_part_with_three_faces(frozen):
    (part,) = from_true_faces(stage(posed("cuboid")), frozen).parts
    assert len({face.surface for face in part.faces}) == 3
    assert "top" in {face.surface for face in part.faces}


def test_two_touching_boxes_are_two_parts(frozen):
    boxes = two_touching_boxes()
    parts = sorted(from_true_faces(stage(*boxes), frozen).parts, key=lambda part: part.translation[0])
    assert [part.volume for part in parts] == ["cuboid", "cuboid"]
    assert min(overlap(part, box) for part, box in zip(parts, boxes, strict=True)) > 0.6


@pytest.mark.parametrize("keep", [[0, 1], [0, 2], [1, 2]])
def test_a_cuboid_is_recovered_from_two_of_its_three_faces(frozen, keep):
    """The paper's figure 2."""
    lenient = replace(frozen, settings=replace(frozen.settings, threshold=0.6))  # a face in plain view is left out
    (part,) = from_true_faces(stage(posed("cuboid")), lenient, keep).parts
    assert (part.volume, len(part.faces), part.aspect.count("+")) == ("cuboid", 2, 2)
    assert overlap(part, posed("cuboid")) > 0.85


@pytest.mark.parametrize("name", PAPER)
def test_pixels_give_back_every_volume(model, name):
    scene = stage(well_seen(name))
    (part,) = model(scene.image, camera=scene.camera).parts
    assert part.volume == name
    assert box_iou(*(projected_box(PAPER[name], s, scene.camera) for s in (part.solid, well_seen(name)[1]))) > 0.9
    errors = pose_errors(PAPER[name], part.solid, *well_seen(name))
    if name == "bent_ellipsoid":  # its tilt shows only in its normals, and is a known limit; its sizes must still hold
        assert errors["size_error"] < 0.07 and errors["bend_error"] < 0.3 and errors["rotation_degrees"] < 21
    else:
        assert errors["iou3d"] > 0.9 and errors["size_error"] < 0.03 and errors.get("rotation_degrees", 0) < 2


def test_pixels_of_two_touching_boxes_give_two_parts(model):
    scene = stage(*two_touching_boxes())
    assert [part.volume for part in model(scene.image, camera=scene.camera).parts] == ["cuboid", "cuboid"]


def test_classic_cues_find_a_plain_ball():
    scene = stage(posed("ellipsoid"))
    (part,) = volparts.load(cues="classic")(scene.image, camera=scene.camera).parts
    assert part.volume == "ellipsoid"
    assert overlap(part, posed("ellipsoid")) > 0.6


def test_a_batch_keeps_its_order_and_a_blank_photo_has_no_parts(model):
    can, ball = stage(posed("cylinder")).image, stage(posed("ellipsoid")).image
    scenes = model([can, np.full((90, 200, 3), 200, np.uint8), ball])
    assert [[part.volume for part in scene.parts] for scene in scenes] == [["cylinder"], [], ["ellipsoid"]]


def test_results_are_in_the_frame_of_a_large_distorted_bgr_photo(model):
    truth = posed("cuboid", at=(0.4, 0.25, 2.4))
    K, lens = np.array([[700.0, 0, 335], [0, 700, 250], [0, 0, 1]]), np.array([-0.35, 0.1, 0, 0, 0])
    scene = stage(truth, camera=volparts.Camera.from_opencv(K, None, (720, 540)))
    pixels = np.mgrid[:540, :720][::-1].reshape(2, -1).T.astype(np.float32)
    sources = cv2.undistortPoints(pixels[:, None], K, lens, P=K).reshape(540, 720, 2).round().astype(int)
    x, y = sources.clip(0, (719, 539)).transpose(2, 0, 1)
    camera = volparts.Camera.from_opencv(K, lens, (720, 540))
    (part,) = model(scene.image[y, x, ::-1], channels="bgr", camera=camera).parts
    assert overlap(part, truth) > 0.75
    outline, seen = (
        np.concatenate([face.outline for face in part.faces]),
        np.argwhere(scene.parts[0].visible[y, x])[:, ::-1],
    )
    np.testing.assert_allclose([outline.min(0), outline.max(0)], [seen.min(0), seen.max(0)], atol=7)
