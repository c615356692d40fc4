"""Files that users may hold. Never regenerate them: every later version must open them whole."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from staging import cues_of_a_ball, posed, stage, surface_shares

import volparts
from volparts.io.checkpoints import load_checkpoint, load_labeller, save_checkpoint
from volparts.retrieval.storage import read_index

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(("name", "probability"), [("model", 0.1752), *((f"model-{n}", 0.3096) for n in (2, 3, 4))])
def test_a_checkpoint_of_each_format_gives_the_answer_of_the_release_that_stored_it(name, probability):
    # A perfect disc has ties, such as that of its principal axis, which each CPU's rounding breaks in its own way.
    (y, x), noise = np.mgrid[-62:66, -67:61], np.random.default_rng(0).integers(-2, 3, (128, 128))
    ball = (230 - 153 * (np.hypot(x + 0.05 * y, 1.03 * y) < 40) + noise).astype(np.uint8)
    model = volparts.load(STORED / name, "cpu", threshold=0.01)
    (part,) = model(ball).parts
    assert (part.volume, part.probability) == ("ball", pytest.approx(probability, abs=0.003))
    assert model.surfaces(ball).shape == (128, 128)


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("labeller-2", [0.128, 0.156, 0.27, 0.201, 0.173, 0.073]),
        ("labeller-3", [0.136, 0.039, 0.228, 0.294, 0.273, 0.03]),
    ],
)
def test_a_surface_labeller_on_learned_cues_gives_the_answer_that_it_gave_when_stored(name, shares, monkeypatch):
    monkeypatch.setattr("volparts.common.devices.has_fast_bfloat16", lambda device: False)
    found = surface_shares(load_labeller(STORED / name), *cues_of_a_ball())
    assert found.tolist() == pytest.approx(shares, abs=0.003)


def test_a_checkpoint_of_format_1_can_be_stored_again(tmp_path):
    old = load_checkpoint(STORED / "model")
    save_checkpoint(old, tmp_path)
    torch.testing.assert_close(load_checkpoint(tmp_path).potentials.state_dict(), old.potentials.state_dict())


def test_a_checkpoint_keeps_the_constants_that_it_was_trained_with(tmp_path, monkeypatch):
    old = load_checkpoint(STORED / "model-3")
    assert old.settings == load_checkpoint(STORED / "model-4").settings
    old.settings = replace(old.settings, faces=replace(old.settings.faces, weakest=2))  # more than any union has
    save_checkpoint(old, tmp_path)
    assert volparts.load(tmp_path, threshold=0.01)(stage(posed("ellipsoid")).image).parts == []

    monkeypatch.setattr("volparts.asv.space.NORMAL_WEIGHT", 0.3)
    for folder in (tmp_path, STORED / "model"):
        with pytest.raises(volparts.VolpartsError, match="other built-in constants for asv"):
            load_checkpoint(folder)


def test_a_result_file_of_format_1_opens_whole(tmp_path):
    scene = volparts.Scene.load(STORED / "result.json")
    assert sorted(part.volume for part in scene.parts) == ["cuboid", "cylinder"] and scene.units == "metres"
    assert scene.relations[0].axes == "perpendicular" and len(scene.unscaled_parts) == 1
    assert all(part.faces for part in scene.parts) and scene.parts[0].size.max() == pytest.approx(0.3)
    scene.export(tmp_path / "a.urdf")


def test_a_result_file_of_format_2_opens_whole(tmp_path):
    scene = volparts.Scene.load(STORED / "result-2.json")
    assert sorted((part.volume, part.support) for part in scene.parts) == [("cuboid", "ground"), ("cylinder", "object")]
    assert scene.relations[0].resting is not None and scene.camera.source == "estimated" and scene.camera.focal_spread
    assert scene.ground.height == pytest.approx(2)
    scene.export(tmp_path / "a.urdf", free=True)


def test_an_index_of_format_1_opens_and_finds_that_result():
    index = read_index(STORED / "shapes.index")
    best = index.search(volparts.Scene.load(STORED / "result.json"))[0]
    assert (len(index), best.file) == (3, "lamp.png") and best.cost < 0.01
