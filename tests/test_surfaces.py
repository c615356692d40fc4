"""Qualitative surface labels: their truth, belief propagation, and the command."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from staging import PAPER, on_the_ground, posed, stage

from volparts import Camera, VolpartsError
from volparts.cli import main
from volparts.io.depth import read_depth
from volparts.surfaces import NAMES, UNLABELLED, Labeller, Patches, true_labels
from volparts.surfaces.features import paper_features
from volparts.surfaces.fitted import label_of_surface
from volparts.surfaces.propagation import PairwiseField

CAMERA = Camera.from_focal(500, (25, 25))
ONE_PATCH = Patches(np.zeros((25, 25), int))
RADIUS = 0.06  # metres; the patch's own is 0.028


def sag(squared):
    return RADIUS - np.sqrt((RADIUS**2 - squared).clip(0))


# How far each surface falls away from its tangent plane.
SURFACES = {
    "flat": lambda u, v: 0 * u,
    "peak": lambda u, v: sag(u**2 + v**2),
    "pit": lambda u, v: -sag(u**2 + v**2),
    "ridge": lambda u, v: sag(u**2),
    "valley": lambda u, v: -sag(u**2),
    "saddle": lambda u, v: sag(u**2) - sag(v**2),
}


def depth_of(height, tilt=0.0, spin=0.0):
    c, s = np.cos(tilt), np.sin(tilt)
    frame = np.array([[1, 0, 0], [0, c, -s], [0, s, c]]) @ np.array(
        [[np.cos(spin), -np.sin(spin), 0], [np.sin(spin), np.cos(spin), 0], [0, 0, 1]]
    )
    rays, depth = CAMERA.pixel_rays().astype(float), np.ones((25, 25))
    for _ in range(60):
        u, v, w = np.moveaxis((rays * depth[..., None] - [0, 0, 1]) @ frame, -1, 0)
        depth += 0.7 * (height(u, v) - w)
    return depth


@pytest.mark.parametrize(("tilt", "spin", "noise"), [(0, 0, 0), (0.5, 0.3, 0), (-0.4, 2.0, 0.0005)])
@pytest.mark.parametrize("name", NAMES)
def test_analytic_surfaces_get_their_labels(name, tilt, spin, noise):
    depth = depth_of(SURFACES[name], tilt, spin) + np.random.default_rng(0).normal(0, noise, (25, 25))
    assert NAMES[true_labels(ONE_PATCH, depth, CAMERA)[0]] == name


@pytest.mark.parametrize(("bend", "name"), [(0.09, "flat"), (0.11, "ridge")])
def test_a_curvature_is_zero_below_a_tenth_of_the_inverse_radius(bend, name):
    radius = 0.05 / np.sqrt(3)  # of the disc that is as spread out as the square patch
    assert NAMES[true_labels(ONE_PATCH, depth_of(lambda u, v: bend / radius * u**2 / 2), CAMERA)[0]] == name


@pytest.mark.parametrize("fault", ["hole", "step", "rough"])
def test_holes_steps_and_poor_fits_are_left_unlabelled(fault):
    depth = depth_of(SURFACES["flat"])
    if fault == "hole":
        depth[5:15, 5:15] = 0
    elif fault == "step":
        depth[:1, :1] += 0.02
    else:
        depth += np.random.default_rng(0).uniform(-0.004, 0.004, depth.shape)
    assert true_labels(ONE_PATCH, depth, CAMERA)[0] == UNLABELLED


def random_field(edges, coupling):
    pairwise = coupling * torch.randn(3, 3, dtype=torch.double)
    return torch.randn(6, 3, dtype=torch.double), pairwise + pairwise.T, torch.tensor(edges).view(-1, 2).long()


def brute_force(unary, pairwise, edges):
    labelings = torch.tensor(list(itertools.product(range(3), repeat=6)))
    scores = unary[range(6), labelings].sum(1) + pairwise[labelings[:, edges[:, 0]], labelings[:, edges[:, 1]]].sum(1)
    return scores.logsumexp(0), torch.einsum("l,lnk->nk", scores.softmax(0), torch.eye(3).double()[labelings])


TREE = [(0, 1), (1, 2), (1, 3), (3, 4)]
LOOPY = [*TREE, (0, 2), (2, 3), (4, 5), (3, 5)]


@pytest.mark.parametrize(("edges", "coupling", "error"), [([], 1, 1e-8), (TREE, 1, 1e-8), (LOOPY, 0.2, 0.02)])
def test_propagation_is_exact_on_trees_and_close_on_loops(edges, coupling, error):
    for _ in range(5):
        terms = random_field(edges, coupling)
        field, (log_partition, marginals) = PairwiseField(*terms, rounds=200, tolerance=1e-11), brute_force(*terms)
        torch.testing.assert_close(field.log_partition(), log_partition, atol=2 * error, rtol=0)
        torch.testing.assert_close(field.marginals(), marginals, atol=error, rtol=0)


def test_the_gradient_of_the_bethe_partition_function_is_right_on_loops():
    unary, pairwise, edges = random_field(LOOPY, 0.4)

    def log_partition(unary, pairwise):
        return PairwiseField(unary, pairwise + pairwise.T, edges, rounds=500, tolerance=1e-12).log_partition()

    assert torch.autograd.gradcheck(log_partition, (unary.requires_grad_(), (pairwise / 2).requires_grad_()))


def test_a_batch_equals_its_graphs_alone():
    (a, pairwise, tree), (b, _, loopy) = random_field(TREE, 0.3), random_field(LOOPY, 0.3)
    fields = [
        PairwiseField(u, pairwise, e, 200, 1e-10)
        for u, e in [(a, tree), (b, loopy), (torch.cat([a, b]), torch.cat([tree, loopy + 6]))]
    ]
    torch.testing.assert_close(fields[2].marginals(), torch.cat([fields[0].marginals(), fields[1].marginals()]))


def test_the_papers_model_has_36_features_and_666_products_on_patches_25_pixels_across():
    image = stage(posed("ellipsoid")).image
    patches = Patches.by_colour(image)
    features = paper_features(image, patches)
    assert np.sqrt(patches.areas.mean()) == pytest.approx(25, abs=3)
    assert features.shape == (patches.count, 36) and np.isfinite(features).all()
    np.testing.assert_allclose(features[:, 18:27].sum(1), 1)
    assert Labeller({"features": "paper", "relief": False, "width": 36}).products.shape == (666, 6)


@pytest.mark.parametrize(("volume", "name"), [("cuboid", "flat"), ("cylinder", "ridge"), ("ellipsoid", "peak")])
def test_the_command_writes_a_palette_map_and_an_overlay(model, tmp_path, volume, name):
    scene = stage(posed(volume, at=(0, 0, 1.6)))
    Image.fromarray(scene.image).resize((768, 768)).save(tmp_path / "a.jpg")
    assert main(["surfaces", str(tmp_path), f"output={tmp_path}"]) == 0
    labels = Image.open(tmp_path / "a.jpg.surfaces.png")
    assert (labels.mode, labels.size) == ("P", (768, 768)) and (tmp_path / "a.jpg.surfaces.jpg").exists()
    region = scene.parts[0].visible & ((scene.parts[0].surfaces == 0) | (volume == "cuboid"))
    assert (np.array(labels)[::3, ::3][region] == NAMES.index(name)).mean() > 0.7


@pytest.mark.parametrize(
    ("depth", "cause"),
    [
        (np.ones((9, 9), np.uint16), r"is \(9, 9\)"),
        (np.ones((4, 5), np.uint8), "8 bits"),
        (np.zeros((4, 5), np.uint16), "no readings"),
    ],
)
def test_a_bad_depth_image_is_refused_with_its_name_and_the_cause(tmp_path, depth, cause):
    Image.fromarray(depth).save(tmp_path / "far.png")
    with pytest.raises(VolpartsError, match=f"far.png.*{cause}"):
        read_depth(tmp_path / "far.png", (5, 4), None)


@pytest.mark.parametrize(
    ("volume", "labels"),
    [
        ("cuboid", ["flat"] * 6),
        ("cylinder", ["ridge", None, None]),
        ("tapered_cylinder", ["ridge", None, None]),
        ("ellipsoid", ["peak"]),
        ("bent_ellipsoid", [None]),
    ],
)
def test_a_fitted_volume_knows_the_labels_of_its_surfaces(volume, labels):
    assert [label_of_surface(PAPER[volume], surface) for surface in PAPER[volume].surfaces] == labels


def test_a_ball_too_large_to_curve_within_a_patch_is_a_peak_by_its_fit(model, monkeypatch):
    scene = stage(posed("ellipsoid", at=(0, 0, 0.9)), camera=Camera.from_focal(600, (640, 640)))

    def peak():
        return (model.surfaces(scene.image, scene.camera)[scene.parts[0].visible] == NAMES.index("peak")).mean()

    with_parts = peak()
    monkeypatch.setitem(model.labeller().description, "part_weights", {})
    assert with_parts > peak() + 0.2


def test_evaluate_scores_the_shipped_labels_and_the_ground(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scene = on_the_ground(("cylinder", (0.4, 0.4, 0.6), (0, 0, 0.3)))
    Image.fromarray(scene.image).save("a.png")
    np.save("a.npy", scene.depth)
    ground = {"normal": scene.up.tolist(), "height": scene.height}
    record = {"file": "a.png", "K": scene.camera.K.tolist(), "depth": "a.npy", "ground": ground}
    Path("all.json").write_text(json.dumps([record, {"file": "a.png"}]))
    assert main(["evaluate", "all.json", "task=surfaces", "output=out"]) == 0
    scores = json.loads(Path("out/metrics.json").read_text())
    assert scores["images"] == 1 and scores["flat_ground"] > 0.9 and scores["recalls"]["ridge"] > 0.7
    assert scores["patches"] == sum(sum(row.values()) for row in scores["confusion"].values())
    assert main(["evaluate", "all.json", "task=surfaces", "split=test", "output=out"]) == 2
    assert "no record of the test split" in capsys.readouterr().err
