import numpy as np
import pytest
import torch
from staging import PAPER, on_the_ground

from volparts.config import commands
from volparts.data.synthetic import render_scene
from volparts.data.synthetic.arrangements import ARRANGEMENTS
from volparts.data.synthetic.compounds import set_down
from volparts.data.synthetic.furniture import FURNITURE
from volparts.data.synthetic.generator import LAYOUTS
from volparts.data.synthetic.joinery import Joinery
from volparts.data.synthetic.machines import MACHINES
from volparts.data.synthetic.shading import Effects, photograph


def points_of(scene):
    return torch.from_numpy(scene.camera.pixel_rays()) * torch.from_numpy(scene.depth)[..., None]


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


@pytest.mark.parametrize("layout", [*ARRANGEMENTS, "room"])
def test_every_layout_shows_solids_with_a_front_and_a_back(layout):
    scene = render_scene(PAPER, "test", 1, layout=layout, size=(96, 96))
    objects, front, back = scene.solids
    solid = objects > 0
    assert solid.mean() > 0.02 and (front[solid] > 0).all() and (back >= front).all() and not back[~solid].any()
    assert all(solid[part.visible].all() for part in scene.parts)
    if layout != "container":  # whose abstraction is closed
        assert np.median(np.abs(front[solid] / scene.depth[solid].clip(1e-6) - 1)) < 0.01


def test_the_command_offers_every_layout():
    assert set(commands.LAYOUTS) == set(LAYOUTS) and sum(LAYOUTS.values()) == pytest.approx(1)


@pytest.mark.parametrize("rule", [*FURNITURE, *MACHINES], ids=lambda rule: rule.__name__)
def test_furniture_and_machines_are_made_of_any_vocabulary(rule):
    for seed, vocabulary in enumerate([PAPER, {"cylinder": PAPER["cylinder"]}] * 4):
        joinery = Joinery(np.random.default_rng(seed), vocabulary)
        rule(joinery)
        thing = set_down(joinery.rng, joinery.finished(1), lying=1)
        assert thing.points().isfinite().all() and {part.volume for part in thing.parts} <= {*vocabulary.values()}


def test_thickness_runs_through_parts_that_touch_and_stops_at_a_gap():
    def thickness(gap):
        near, far = ("cuboid", (0.5, 0.5, 0.2), (0, 0, 0.3 + gap)), ("cuboid", (0.5, 0.5, 0.2), (0, 0, 0.1))
        solids = on_the_ground(near, far, objects=[0, 0], pitch=np.pi / 2).solids
        return np.median((solids.back - solids.front)[solids.objects > 0])

    assert [thickness(0), thickness(0.05)] == pytest.approx([0.4, 0.2], abs=0.005)


def test_an_open_container_does_not_hide_what_it_holds():
    scenes = [render_scene(PAPER, "test", index, layout="container", size=(96, 96)) for index in range(3)]
    within = [(scene.parts[0].surfaces >= 0) & (scene.solids.objects > 1) for scene in scenes]
    assert sum(area.sum() for area in within) > 100
    for scene, area in zip(scenes, within, strict=True):
        assert not (scene.parts[0].visible & area).any()


@pytest.mark.parametrize("effect", ["glass", "glossy_ground"])
def test_glass_and_reflections_change_the_picture_where_they_should_and_never_the_depth(effect):
    staged = on_the_ground(("cuboid", (0.5, 0.5, 0.5), (0, 0, 0.25)), pitch=0.3)
    effects = Effects(glass=(0,)) if effect == "glass" else Effects(glossy_ground=staged.height)
    up = torch.from_numpy(staged.up)
    picture = photograph(np.random.default_rng(1), staged.objects, staged.camera, up, True, effects)
    redness = picture.image[..., 0].astype(int) - picture.image[..., 2]
    box = staged.solids.objects > 0
    below = np.roll(box, 25, 0) & ~box
    assert np.array_equal(picture.depth, staged.depth)
    if effect == "glass":
        assert redness[box].mean() < 0.7 * (staged.image[..., 0].astype(int) - staged.image[..., 2])[box].mean()
    else:
        assert redness[below].mean() > redness[-10:, :10].mean() + 5
