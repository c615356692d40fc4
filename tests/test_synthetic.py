import numpy as np
import pytest
import torch
from staging import PAPER

from volparts.data.synthetic import render_scene


def points_of(scene):
    return scene.camera.pixel_rays() * torch.from_numpy(scene.depth)[..., None]


def test_a_seed_fixes_the_scene_and_streams_differ():
    first, again, other = (render_scene(PAPER, stream, 5).image for stream in ("parts", "parts", "test"))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("layout", "fewest", "most"), [("empty", 0, 0), ("single", 1, 1), ("stack", 2, 4), ("crowd", 3, 12)]
)
def test_layouts_hold_their_number_of_parts(layout, fewest, most):
    for index in range(4):
        assert fewest <= len(render_scene(PAPER, "test", index, layout=layout).parts) <= most


@pytest.mark.parametrize("index", range(4))
def test_depth_faces_and_normals_agree_with_the_solids(index):
    scene = render_scene(PAPER, "test", index, layout="group", exact=True)
    points = points_of(scene)
    assert sum(part.visible.astype(int) for part in scene.parts).max() == 1
    for part in scene.parts:
        assert (part.surfaces[part.visible] >= 0).all()
        assert (part.volume.gauge(part.solid.unplace(points[part.visible])) - 1).abs().quantile(0.99) < 0.05
    inside = np.any([part.visible for part in scene.parts], 0)
    down, across = torch.gradient(points, dim=(0, 1))
    from_depth = torch.nn.functional.normalize(torch.linalg.cross(down, across), dim=-1, eps=1e-20).numpy()
    for normals in (scene.surface_normals, scene.volume_normals):
        assert np.median((from_depth * normals).sum(-1)[inside]) > 0.99


def test_some_objects_are_hollow_under_a_flat_abstract_top():
    cylinders, hollow = {"cylinder": PAPER["cylinder"]}, []
    for index in range(16):
        scene = render_scene(cylinders, "test", index, layout="single")
        if (top := scene.parts[0].visible & (scene.parts[0].surfaces == 2)).sum() > 300:
            assert scene.volume_normals[top].std(0).max() < 0.1
            hollow.append(scene.surface_normals[top].std(0).max() > 0.3)
    assert any(hollow)
