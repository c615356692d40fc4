"""The true curvatures, from which the cue network and the surface labeller learn."""

import json
from functools import partial

import numpy as np
import pytest
from PIL import Image
from staging import PAPER, labelled_photos
from test_surfaces import CAMERA, RADIUS, SURFACES, depth_of

from volparts.data.manifests import read_manifest
from volparts.data.synthetic.still_life import render_still_life
from volparts.experiments.evaluation.measured import Measured
from volparts.experiments.training.cues.curvatures import true_curvatures
from volparts.experiments.training.surfaces.data import LabelledPatches, read_record
from volparts.surfaces import NAMES, UNLABELLED
from volparts.surfaces.curvature import FLAT, label_of


def curvatures_of(depth):
    down, across = np.gradient(CAMERA.pixel_rays() * depth[..., None], axis=(0, 1))
    normals = np.cross(down, across)
    return true_curvatures(depth, normals / np.linalg.norm(normals, axis=-1, keepdims=True), CAMERA)


@pytest.mark.parametrize(("tilt", "spin"), [(0, 0), (0.5, 0.3)])
@pytest.mark.parametrize("name", NAMES)
def test_the_networks_targets_follow_the_labels_rule(name, tilt, spin):
    assert NAMES[label_of(*curvatures_of(depth_of(SURFACES[name], tilt, spin))[:, 3, 3], FLAT)] == name


def test_a_curvature_is_counted_in_radii_of_a_patch():
    patch = 12.5 / CAMERA.K[0, 0]
    assert curvatures_of(depth_of(SURFACES["ridge"]))[:, 3, 3] == pytest.approx([0, patch / RADIUS], abs=0.01)


def test_a_step_in_depth_is_no_curvature():
    found = curvatures_of(np.where(np.arange(25) < 14, 1.0, 1.2) * np.ones((25, 1)))
    assert np.isnan(found[:, :, 3]).all() and np.abs(found[:, :, [0, 5]]).max() < 0.01


def test_still_lifes_hold_every_label():
    counts = 0
    for index in range(30):
        picture, camera = render_still_life(PAPER, "test", index, (224, 224))
        curvatures = true_curvatures(picture.depth, picture.normals, camera)
        counts += np.bincount(label_of(*curvatures[:, np.isfinite(curvatures[0])], FLAT), minlength=len(NAMES))
    assert (counts > 0.003 * counts.sum()).all()


@pytest.fixture
def manifest(tmp_path):
    return labelled_photos(tmp_path / "rgbd", 1)


def test_a_mirrored_photo_holds_its_points_mirrored(manifest):
    def points(own):
        return own.camera.pixel_rays() * own.depth[..., None]

    photo = Measured.read(read_manifest(manifest, labels=True)[0])
    np.testing.assert_allclose(points(photo.mirrored()) * (-1, 1, 1), points(photo)[:, ::-1], atol=1e-5)
    assert np.array_equal(np.asarray(photo.mirrored().image), np.asarray(photo.image)[:, ::-1])


@pytest.mark.parametrize(
    ("masked", "commonest"), [(np.s_[:, :128], "peak"), (np.s_[:, 128:], "flat"), (np.s_[:], None)]
)
def test_patches_are_labelled_only_inside_the_mask(model, manifest, masked, commonest):
    mask = np.full((256, 256), 255, np.uint8)
    mask[masked] = 0
    mask[0, 0] = 255
    Image.fromarray(mask).save(manifest.with_name("mask.png"))
    manifest.write_text(json.dumps([json.loads(manifest.read_text())[0] | {"mask": "mask.png"}]))
    read = partial(read_record, read_manifest(manifest, labels=True))
    labels = LabelledPatches(read, 1, model.front_end, model.labeller().describer)(0)["labels"]
    labels = labels[labels != UNLABELLED]
    assert (NAMES[labels.mode().values] if len(labels) else None) == commonest
