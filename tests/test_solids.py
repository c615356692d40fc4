"""The points, distances, meshes and pictures of a prediction, against trimesh and finite differences."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from staging import CAMERA, PROFILED, as_tensor, on_the_ground, posed, stage, turn, vector

import volparts
from volparts import VolpartsError
from volparts.common.tensors import select
from volparts.vocabulary import Volumes, load_vocabulary
from volparts.vocabulary.solids import Solids

VOLUMES = load_vocabulary("geons") | PROFILED
K = torch.tensor(volparts.Camera.from_fov(40, (64, 48)).K).float()[None]
every_volume = pytest.mark.parametrize("volume", VOLUMES.values(), ids=VOLUMES)


def solid_of(volume):
    shape = volume.shapes(vector(0.7, 0.4, 0.6, 0.5, 0.5))
    return shape._replace(rotation=turn(0.9, 0.4, 2), translation=vector(0.1, -0.05, 2.2))


def solids_of(volume, solid):
    """The volume stands among others, so that its tables are padded. The photo's second place is padding too."""
    choices = tuple(VOLUMES.values())
    volumes = Volumes(choices, torch.tensor([choices.index(volume)]))
    return Solids(volumes, select(solid, None), torch.tensor([[True, False]]))


def trimesh_of(volume, solid):
    mesh = volume.tessellate(64, 31)
    return trimesh.Trimesh(solid.place(mesh.vertices).numpy(), mesh.triangles.numpy(), process=False)


@every_volume
def test_points_lie_on_the_surface_and_are_spread_evenly(volume):
    solid = solid_of(volume)
    points, padding = solids_of(volume, solid).points(2000)[0]
    mesh = trimesh_of(volume, solid)
    assert trimesh.proximity.closest_point_naive(mesh, points[::100].numpy())[1].max() < 2e-3 and not padding.any()
    centroid = np.average(mesh.triangles_center, 0, mesh.area_faces)
    np.testing.assert_allclose(points.mean(0), centroid, atol=5e-3)


@every_volume
def test_signed_distances_are_those_of_trimesh(volume):
    solid = solid_of(volume)
    points = solid.place(torch.cat([0.45 * torch.randn(25, 3), 2 * torch.randn(25, 3)]))
    found, padding = solids_of(volume, solid).distances(points[None])[0]
    expected = trimesh.proximity.closest_point_naive(trimesh_of(volume, solid), points.numpy())[1]
    inside = volume.gauge(solid.unplace(points)) < 1
    np.testing.assert_allclose(found, np.where(inside, -expected, expected), atol=3e-3)
    assert inside.any() and padding.isinf().all()


@pytest.mark.parametrize("name", ["cuboid", "tapered_cylinder", "ellipsoid", "bent_ellipsoid"])
def test_a_rendering_shows_what_the_ray_tracer_does(name):
    volume, solid = posed(name)
    staged = stage((volume, solid))
    found = solids_of(VOLUMES[name], solid).render(torch.tensor(CAMERA.K).float()[None], CAMERA.size, 0.3)
    silhouette, depth, normals = (maps[0].numpy() for maps in found)
    shown = staged.depth > 0
    assert ((silhouette > 0.5) != shown).sum() < 0.03 * shown.sum()
    assert ((silhouette > 0.05) & (silhouette < 0.95)).sum() > 100
    inner = silhouette > 0.999
    assert np.median(np.abs(depth - staged.depth)[inner]) < 3e-3 and not depth[silhouette < 0.4].any()
    assert np.median((normals.transpose(1, 2, 0) * staged.surface_normals).sum(2)[inner]) > 0.995


@pytest.mark.parametrize("name", ["cuboid", "cone", "bent_ellipsoid", "bullet"])
@pytest.mark.parametrize("output", ["points", "distances", "silhouette", "depth", "normals"])
def test_gradients_equal_finite_differences(name, output):
    volume = VOLUMES[name]
    start = solid_of(volume)
    points = start.place(1.2 * torch.randn(1, 200, 3))
    inner = solids_of(volume, start).render(K, (64, 48), 0.3).silhouette > 0.99

    def total(amount):
        solid = start._replace(
            size=start.size * (1 + amount * vector(1, 0.5, -0.4)),
            taper=start.taper * (1 - amount),
            bend=start.bend * (1 + amount),
            translation=start.translation + amount * vector(0.1, 0.2, 0.3),
        )
        solids = solids_of(volume, solid)
        if output == "points":
            return (solids.points(200)[0, 0] * points).sum()
        if output == "distances":
            return solids.distances(points)[0, 0].sum()
        maps = getattr(solids.render(K, (64, 48), 1.0), output)
        return maps.sum() if output == "silhouette" else (maps * inner).sum()

    amount = torch.zeros((), requires_grad=True)
    (gradient,) = torch.autograd.grad(total(amount), amount)
    difference = (total(torch.tensor(0.004)) - total(torch.tensor(-0.004))) / 0.008
    # A crease that crosses a pixel changes its normal by a step, which has no gradient.
    if output != "normals" or name == "bent_ellipsoid":
        assert float(gradient) == pytest.approx(float(difference), rel=0.1)
    assert gradient.isfinite()


@pytest.fixture(scope="module")
def table():
    return on_the_ground(("cuboid", (0.7, 0.55, 0.3), (-0.3, 0, 0.15)), ("cylinder", (0.3, 0.3, 0.5), (0.6, 0, 0.25)))


def test_a_prediction_takes_depth_and_masks_and_gives_its_geometry(model, table):
    images = torch.cat([as_tensor(table)] * 2 + [torch.full((1, 3, 256, 256), 0.5)]).requires_grad_()
    depth = torch.from_numpy(table.depth) * vector(1, 1, 0)[:, None, None]
    mask = torch.zeros(3, 256, 256, dtype=torch.bool)
    mask[1] = torch.from_numpy(table.parts[1].visible)
    out = model.predict(images, torch.tensor(CAMERA.K), depth=depth, mask=mask)
    assert out.valid.sum(1).tolist() == [2, 1, 0]
    torch.testing.assert_close(out.translation[1, 0], table.parts[1].solid.translation, atol=0.03, rtol=0)

    rendering = out.render((128, 128))
    assert rendering.silhouette.sum((1, 2)).tolist() == pytest.approx(
        [(table.solids.objects > 0).sum() / 4, int(mask.sum()) / 4, 0], rel=0.08
    )
    points = out.points(50)
    assert out.sdf(points[:, 0])[:2, 0].abs().max() < 3e-3
    vertices, triangles = out.meshes()
    volumes = [trimesh.Trimesh(own.detach(), faces).volume for own, faces in zip(vertices[:2], triangles, strict=False)]
    can = np.pi * 0.15**2 * 0.5
    assert volumes == pytest.approx([0.7 * 0.55 * 0.3 + can, can], rel=0.12) and not len(triangles[2])
    (rendering.silhouette.sum() + rendering.depth.sum() + rendering.normals.sum() + points.sum()).backward()
    assert images.grad.isfinite().all() and images.grad[:2].flatten(1).any(1).all()


def test_a_prediction_without_parts_has_empty_geometry(model):
    out = model.predict(torch.full((2, 3, 64, 64), 0.5))
    assert out.points(5).shape == (2, 0, 5, 3) and out.sdf(torch.ones(2, 7, 3)).shape == (2, 0, 7)
    assert not out.render((16, 12)).silhouette.any() and out.render((16, 12)).normals.shape == (2, 3, 12, 16)


def test_pytorch3d_takes_the_meshes(model, table):
    structures = pytest.importorskip("pytorch3d.structures")
    out = model.predict(as_tensor(table, table), torch.tensor(CAMERA.K))
    meshes = structures.Meshes(*out.meshes())
    assert len(meshes) == 2 and meshes.verts_packed().requires_grad and (meshes.faces_areas_packed() > 0).all()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"depth": torch.ones(1, 1, 64, 64)}, r"depth must be a tensor of the shape \[1, 64, 64\]"),
        ({"depth": torch.ones(1, 64, 64)}, "give K"),
        ({"mask": np.ones((1, 64, 64))}, "mask must be a tensor"),
    ],
)
def test_a_wrong_depth_or_mask_is_refused(model, given, cause):
    with pytest.raises(VolpartsError, match=cause):
        model.predict(torch.rand(1, 3, 64, 64), **given)


def test_the_manuals_silhouette_loss_refines_the_parts(model, table):
    manual = (Path(__file__).parents[1] / "docs/tensors.md").read_text()
    example = re.search(r"## Parts in a loss.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    mask = torch.from_numpy(table.solids.objects > 0).float().roll(3, 1)[None]  # the parts have to move to it
    names = {"model": model, "images": as_tensor(table), "K": torch.tensor(CAMERA.K), "mask": mask, "torch": torch}
    exec(example, names)
    before, after = ((names[name].render((256, 256)).silhouette - mask).abs().sum() for name in ("out", "refined"))
    assert after < 0.6 * before
