"""Whole objects from pixels, with the shipped weights. The bounds are what those reach, with some room to spare."""

import numpy as np
import pytest
import torch
from PIL import Image
from staging import CAMERA, as_tensor, on_the_ground
from test_filling import LAMP, TABLE

import volparts
from volparts.cli import main
from volparts.experiments.evaluation.shape import largest_object, shape_errors


@pytest.fixture(scope="module")
def unnamed(model):
    """No part reaches a threshold of 1, so the filling has to do it all."""
    return volparts.load(threshold=1)


@pytest.fixture(scope="module")
def lamp():
    return on_the_ground(*LAMP, objects=[0] * 3, pitch=0.3)


@pytest.mark.parametrize("pieces", [TABLE, LAMP], ids=["table", "lamp"])
def test_each_part_of_a_compound_object_is_there_in_3d(model, pieces):
    staged = on_the_ground(*pieces, objects=[0] * len(pieces), pitch=0.3)
    scene = model(staged.image, CAMERA)
    assert shape_errors(largest_object(staged), scene)["f_score@5"] > 0.85 and len(scene.parts) <= len(pieces) + 3
    true_centres = np.array([part.solid.translation.numpy() for part in staged.parts])
    centres = np.array([part.translation for part in scene.parts])
    centres *= true_centres[:, 2].mean() / centres[:, 2].mean()
    for true in staged.parts:
        assert np.linalg.norm(centres - true.solid.translation.numpy(), axis=1).min() < 0.25


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_photo_with_nothing_solid_gives_no_parts(model, level):
    scene = model(np.full((200, 300, 3), level, np.uint8))
    assert (scene.parts, scene.walls, scene.ground, scene.unexplained) == ([], [], None, 0)


def test_approximate_parts_can_be_turned_off_and_a_prompt_gets_them_too(unnamed, lamp):
    assert {part.approximate for part in unnamed(lamp.image, CAMERA).parts} == {True}
    assert any(part.approximate for part in unnamed(lamp.image, CAMERA, point=(115, 85)).parts)
    scene = volparts.load(threshold=1, approximate=False)(lamp.image, CAMERA)
    assert (scene.parts, scene.unexplained) == ([], 1)


def test_the_command_counts_approximate_parts_and_takes_inverse_depth(model, lamp, tmp_path, capsys):
    Image.fromarray(lamp.image).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", np.divide(1, lamp.depth, where=lamp.depth > 0, out=np.zeros_like(lamp.depth)))
    depth = [f"depth={tmp_path / 'a.npy'}", "depth_kind=inverse", "camera_height=1.5"]
    assert main(["infer", str(tmp_path / "a.png"), "threshold=1", *depth, "export=glb", f"output={tmp_path}"]) == 0
    scene = volparts.Scene.load(tmp_path / "a.png.json")
    assert f"{len(scene.parts)} approximate" in capsys.readouterr().out and scene.ground.height == pytest.approx(1.5)


def test_approximate_parts_do_not_depend_on_the_batch(unnamed, lamp, monkeypatch):
    monkeypatch.setattr("volparts.common.devices.has_fast_bfloat16", lambda device: False)
    others = [on_the_ground(*TABLE).image, np.zeros((100, 180, 3), np.uint8)]
    alone, together = unnamed(lamp.image), unnamed([*others, lamp.image])[2]
    np.testing.assert_allclose([part.size for part in alone.parts], [part.size for part in together.parts], rtol=0.02)


def test_approximate_parts_have_gradients_that_finite_differences_confirm(unnamed, lamp, monkeypatch):
    monkeypatch.setattr("volparts.common.devices.has_fast_bfloat16", lambda device: False)
    images, K = as_tensor(lamp).requires_grad_(), torch.tensor(CAMERA.K).float().requires_grad_()
    out = unnamed.predict(images, K)
    assert out.approximate.all() and out.valid.shape[1] > 1
    to_pixels, to_camera = torch.autograd.grad(out.size.log().sum(), [images, K])

    def total(pixels, matrix):
        with torch.no_grad():
            return float(unnamed.predict(pixels, matrix, out.choices).size.log().sum())

    zoom, nudge = torch.diag(torch.tensor([0.3, 0.3, 0])), 0.005 * to_pixels / to_pixels.norm()
    assert total(images, K + zoom) - total(images, K - zoom) == pytest.approx(
        2 * float((to_camera * zoom).sum()), rel=0.1
    )
    assert total(images + nudge, K) - total(images - nudge, K) == pytest.approx(0.01 * float(to_pixels.norm()), rel=0.2)
