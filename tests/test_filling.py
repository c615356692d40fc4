"""Whole objects: approximate parts for what the named ones leave. The geometry is tested on true cues."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from staging import (
    PAPER,
    PROFILED,
    faces_from,
    from_cues,
    on_the_ground,
    overlap,
    painted,
    perfect_cues,
    placed,
    posed,
    scene_of,
    turn,
    whole_crop,
)

from volparts import Scene, VolpartsError
from volparts.common.tensors import where
from volparts.cues import CueBatch
from volparts.cues.crops import Overviews
from volparts.cues.relative_depth import RelativeDepth, with_relative_depths
from volparts.data.synthetic.objects import make_sheet, vector
from volparts.data.synthetic.shading import photograph
from volparts.experiments.evaluation import true_faces
from volparts.experiments.evaluation.shape import largest_object, shape_errors
from volparts.filling.fill import Filler
from volparts.filling.tree import Forest
from volparts.fitting.levenberg_marquardt import Quadratic, minimise
from volparts.placement.survey import Survey
from volparts.vocabulary import load_vocabulary, parse_vocabulary

LEGS = [("cuboid", (0.08, 0.08, 0.6), (x, y, 0.3)) for x in (-0.5, 0.5) for y in (-0.3, 0.3)]
TABLE = [("cuboid", (1.2, 0.8, 0.08), (0, 0, 0.64)), *LEGS]
LAMP = [
    ("cylinder", (0.6, 0.6, 0.1), (0, 0, 0.05)),
    ("cylinder", (0.1, 0.1, 0.5), (0, 0, 0.35)),
    ("ellipsoid", (0.55, 0.55, 0.55), (0, 0, 0.85)),
]
BOX = ("cuboid", (0.6, 0.45, 0.3), (-0.4, 0, 0.15))


def one_object(pieces, pitch=0.3):
    return on_the_ground(*pieces, objects=[0] * len(pieces), pitch=pitch)


def completed(staged, checkpoint, named=(), depth=None, **settings):
    """From true cues, with true faces for the `named` parts alone."""
    truth = true_faces(staged.parts)
    faces = faces_from(checkpoint, truth.masks[np.isin(truth.part, named)])
    checkpoint = replace(checkpoint, settings=replace(checkpoint.settings, threshold=0.05, **settings))
    return from_cues(staged, perfect_cues(staged, solids=True), checkpoint, faces, depth).scene


def true_scale(scene, staged):
    return staged.height / scene.ground.height


@pytest.mark.parametrize("volume", (load_vocabulary("geons") | PROFILED).values(), ids=lambda volume: volume.name)
def test_the_distance_to_a_volume_is_zero_on_it_and_about_the_true_one_near_it(volume):
    solid = volume.shapes(torch.tensor([0.7, 0.5, 0.6, 0.3, 0.5]))._replace(rotation=turn(0.3, 1, 2))
    mesh = volume.tessellate(180, 91)
    skin = solid.place(mesh.vertices)
    assert volume.surface().distance(solid, skin).abs().max() < 1e-3
    sides = skin[mesh.vertices[:, 2].abs() < 0.6][::97]
    points = sides + 0.015 * torch.nn.functional.normalize(torch.randn_like(sides), dim=1)
    found, inside = volume.surface().distance(solid, points), volume.gauge(solid.unplace(points)) < 1
    assert ((found < 0) == inside)[found.abs() > 1e-4].all()
    assert (found.abs() - torch.cdist(points, skin).amin(1)).abs().max() < (0.008 if volume.outline is None else 0.012)


@pytest.mark.parametrize("name", ["cuboid", "cylinder", "ellipsoid", *PROFILED])
def test_a_chord_ends_on_the_surface(name):
    volume = (PAPER | PROFILED)[name]
    inner, starts = 0.4 * torch.rand(200, 3), torch.randn(200, 3)
    starts = starts / volume.gauge(starts)[:, None]
    chords = volume.surface().chord(starts, inner - starts)
    assert (chords > 1).all()
    torch.testing.assert_close(volume.gauge(starts.lerp(inner, chords[:, None])), torch.ones(200), atol=2e-3, rtol=0)


def test_the_solver_keeps_no_step_that_raises_a_cost():
    class Arctangent:
        """From beyond 1.4, Gauss-Newton's own steps overshoot further and further."""

        def expand(self, x):
            residual, slope = 100 * x.atan(), 100 / (1 + x**2)
            return Quadratic(residual**2, (slope**2)[:, None, None], (slope * residual)[:, None, None])

        def cost(self, x):
            return self.expand(x).cost

        def stepped(self, x, change):
            return x + change[:, 0]

        choose = staticmethod(where)

    starts = torch.tensor([0.5, 3.0, -8.0])
    costs = torch.stack([minimise(Arctangent(), starts, steps, 0.01)[1].cost for steps in range(0, 40, 3)])
    assert (costs.diff(dim=0) <= 0).all() and costs[-1].max() < 1e-3


def test_the_cheapest_cut_holds_each_leaf_once():
    tree = Forest([], np.zeros(6), np.array([[-1, -1]] * 4 + [[0, 1], [4, 2]]))  # leaf 3 is another object's
    assert tree.best_cut(np.array([2, 2, 2, 9, 3, 6.0])).tolist() == [2, 3, 4]
    assert tree.best_cut(np.array([2, 2, 2, 9, 5, 5.5])).tolist() == [3, 5]


@pytest.mark.parametrize(("pieces", "named"), [(TABLE, ()), (TABLE, (0,)), (LAMP, ()), (LAMP, (2,))])
def test_an_object_comes_out_whole_and_in_one_piece(frozen, pieces, named):
    staged = one_object(pieces)
    scene = completed(staged, frozen, named)
    errors = shape_errors(largest_object(staged), scene)
    assert [part.approximate for part in scene.parts] == [n >= len(named) for n in range(len(scene.parts))]
    assert len(scene.parts) == len(pieces) and {part.object for part in scene.parts} == {0}
    assert errors["f_score@2.5"] > 0.9 and not errors["disconnected"] and scene.unexplained < 0.05
    assert scene.parts[0].translation[2] == pytest.approx(1) and "ground" in {part.support for part in scene.parts}
    for true in staged.parts:
        scaled = [part.scaled(true_scale(scene, staged)) for part in scene.parts]
        nearest = min(scaled, key=lambda part: np.linalg.norm(part.translation - true.solid.translation.numpy()))
        assert np.linalg.norm(nearest.translation - true.solid.translation.numpy()) < 0.12
        assert nearest.size.max() == pytest.approx(float(true.solid.size.max()), rel=0.3)


def test_named_parts_that_explain_everything_get_no_company(frozen):
    scene = completed(one_object(LAMP), frozen, named=(0, 1, 2))
    assert [part.approximate for part in scene.parts] == [False] * 3 and scene.unexplained < 0.03


def test_without_approximate_parts_the_result_says_how_much_is_left(frozen):
    staged = one_object(LAMP)
    scene = completed(staged, frozen, named=(2,), approximate=False)
    left = 1 - staged.parts[2].visible.sum() / (staged.solids.objects > 0).sum()
    assert len(scene.parts) == 1 and scene.unexplained == pytest.approx(left, abs=0.05)


def test_with_depth_approximate_parts_are_in_metres_despite_holes(frozen):
    staged = one_object(LAMP)
    depth = staged.depth * ~staged.parts[1].visible
    scene = completed(staged, frozen, depth=depth)
    assert scene.units == "metres" and scene.ground.height == pytest.approx(staged.height, rel=0.01)
    assert sorted(part.translation[1] for part in scene.parts) == pytest.approx(
        sorted(float(part.solid.translation[1]) for part in staged.parts), abs=0.04
    )


def test_a_users_own_vocabulary_fills_too(frozen):
    beam = {"section": "square", "size": {"x": 1, "y": "x", "z": [0.05, 12]}}
    staged = one_object(LAMP)
    cues = CueBatch.of([perfect_cues(staged, solids=True)], torch.device("cpu"))
    survey = Survey.of(whole_crop(staged, cues[0]), cues.host[0])
    filler = Filler([survey], tuple(parse_vocabulary({"beam": beam}).values()), frozen.settings.filling, cues.device)
    filled = filler.fill(None, [], adds_parts=True)
    sizes = filled.parts.primitives.size
    assert 3 <= len(sizes) <= 9 and filled.unexplained[0] < 0.15
    torch.testing.assert_close(sizes[:, 0], sizes[:, 1])


def test_the_hidden_side_of_a_named_part_follows_the_thickness_cue(frozen):
    staged = on_the_ground(("cylinder", (0.9, 0.9, 0.1), (0.1, 0, 0.05)), pitch=np.pi / 2)
    (part,) = completed(staged, frozen, named=(0,)).parts
    assert part.size[2] / part.size[0] == pytest.approx(0.1 / 0.9, abs=0.05)


@pytest.mark.parametrize("measured", [False, True])
def test_a_held_box_stays_in_the_air_and_a_propped_one_keeps_its_tilt(frozen, measured):
    held = ("cuboid", (0.4, 0.3, 0.3), (0.1, 0.3, 0.85))
    propped = ("cuboid", (0.5, 0.4, 0.25), (0.55, -0.45, 0.17), turn(0.2, 0, 0))
    staged = on_the_ground(BOX, held, propped)
    scene, pairs = placed(staged, frozen, staged.depth if measured else None, solids=True)
    assert [part.support for part, _ in pairs] == ["ground", "none", "ground"]
    in_metres = scene if measured else scene.with_camera_height(staged.height)
    assert not in_metres.unscaled_parts
    for part, true in pairs:
        assert np.linalg.norm(in_metres.parts[part.id].translation - true.solid.translation.numpy()) < 0.1
        assert overlap(part, (true.volume, true.solid)) > 0.8
    tilt = np.arccos(np.abs(scene.ground.normal @ pairs[2][0].rotation).max())
    assert tilt == pytest.approx(0.2, abs=0.05)


def test_things_that_touch_in_the_picture_are_two_objects_and_a_thin_stem_parts_none():
    staged = on_the_ground(*LAMP, ("cuboid", (0.4, 0.4, 0.4), (0.42, 0.1, 0.2)), objects=[0, 0, 0, 1], pitch=0.3)
    objects = CueBatch.of([perfect_cues(staged, solids=True)], torch.device("cpu")).host[0].objects
    found = [np.bincount(objects[part.visible[::2, ::2]]).argmax() for part in staged.parts]
    assert found[0] == found[1] == found[2] != found[3] and objects.max() == 2


def test_a_result_keeps_its_approximate_parts(frozen, tmp_path):
    scene = completed(one_object(LAMP), frozen, named=(2,))
    scene.save(tmp_path / "a.json")
    again = Scene.load(tmp_path / "a.json")
    assert [part.approximate for part in again.parts] == [False, True, True]
    assert (again.unexplained, again.one_scale) == (scene.unexplained, True)
    assert [part.id for part in again.named().parts] == [0] and again.relations and not again.named().relations


def test_the_f_score_is_one_for_the_truth_at_any_scale_and_falls_for_what_is_missing():
    staged = one_object(LAMP)
    truth = largest_object(staged)
    parts = [(part.volume, part.solid.scaled(torch.tensor(0.3))) for part in staged.parts]
    whole, stemless, shade = (shape_errors(truth, scene_of(*own)) for own in (parts, parts[::2], parts[2:]))
    assert whole["f_score@2.5"] > 0.99 and (whole["disconnected"], stemless["disconnected"]) == (0, 1)
    assert 0.6 < shade["f_score@5"] < 0.8 and shade["parts_per_object"] == 1
    elsewhere = shape_errors(truth, scene_of(posed("cuboid", at=(3, 0, 6))))
    assert (elsewhere["blank"], elsewhere["f_score@5"]) == (1, 0)


@pytest.fixture(scope="module")
def corner():
    """A box before two walls, which stand 1.2 to its right and 1.5 behind it."""
    staged = on_the_ground(BOX, pitch=0.2)
    floor = staged.objects[-1].solid
    walls = [make_sheet(vector(6, 6, 1), painted((0.7, 0.7, 0.6))) for _ in range(2)]
    walls[0].move(turn(np.pi / 2, 0, 0), vector(0, 1.5, 0))
    walls[1].move(turn(0, np.pi / 2, 0), vector(1.2, 0, 0))
    for wall in walls:
        wall.move(floor.rotation, floor.translation)
    picture = photograph(np.random.default_rng(1), staged.objects + walls, staged.camera, floor.rotation[:, 2], True)
    return replace(staged, image=picture.image, depth=picture.depth, surface_normals=picture.normals), floor


@pytest.mark.parametrize("measured", [False, True])
def test_walls_are_upright_planes_that_scale_and_are_stored_and_exported_with_the_scene(
    frozen, corner, measured, tmp_path
):
    staged, floor = corner
    scene = completed(staged, frozen, named=(0,), depth=staged.depth if measured else None)
    (scene if measured else scene.with_camera_height(staged.height)).save(tmp_path / "a.json")
    walls = Scene.load(tmp_path / "a.json").walls
    for kind in ("glb", "obj"):
        scene.export(tmp_path / f"a.{kind}")
        meshes = trimesh.load_scene(tmp_path / f"a.{kind}", split_objects=True, group_material=False).dump()
        upright = [mesh for mesh in meshes if len(mesh.faces) == 2 and abs(mesh.face_normals[0, 1]) < 0.01]
        assert len(upright) == 2
    rotation, origin = floor.rotation.numpy(), floor.translation.numpy()
    found = sorted((*(wall.normal @ rotation), wall.normal @ origin + wall.offset) for wall in walls)
    np.testing.assert_allclose(found, [(-1, 0, 0, 1.2), (0, -1, 0, 1.5)], atol=0.08)
    for wall in walls:
        assert np.abs(wall.corners @ wall.normal + wall.offset).max() < 1e-4
        assert np.cross(*np.diff(wall.corners[:3], axis=0)) @ wall.normal > 0
        assert ((wall.corners[:2] - origin) @ rotation)[:, 2] == pytest.approx([0, 0], abs=0.08)


@pytest.mark.parametrize(("inverse", "shift"), [(False, 0), (True, 0), (True, 3)])
def test_a_monocular_networks_depth_mends_a_noisy_cue_and_the_wrong_kind_is_refused(frozen, inverse, shift):
    staged = one_object(LAMP, pitch=0.8)
    true = perfect_cues(staged, solids=True)
    noisy = replace(true, depth=true.depth + 0.05 * torch.randn(true.depth.shape).numpy())
    overviews = Overviews.of([whole_crop(staged, true)], CueBatch.of([noisy], torch.device("cpu")))
    values = (7 / staged.depth + shift if inverse else 7 * staged.depth).astype(np.float32)
    mended = with_relative_depths(overviews, [RelativeDepth(values, inverse)]).cues
    errors = mended[0].depth - true.depth
    assert np.abs(errors - np.median(errors))[true.solid == 1].mean() < 0.008
    with pytest.raises(VolpartsError, match=f"depth_kind={'inverse' if inverse else 'relative'}"):
        with_relative_depths(overviews, [RelativeDepth(values, not inverse)])


@pytest.mark.parametrize(("kind", "cause"), [("noise", "noise"), ("constant", "constant"), ("inverse", "inverse")])
def test_depth_that_contradicts_the_photo_is_refused_with_its_cause(frozen, kind, cause):
    staged = one_object(LAMP, pitch=0.7)
    noise = np.random.default_rng(0).uniform(1, 4, staged.depth.shape)
    depth = {"noise": noise, "constant": 0 * noise + 3, "inverse": 10 / staged.depth}[kind]
    with pytest.raises(VolpartsError, match=cause):
        completed(staged, frozen, depth=depth.astype(np.float32))


def test_the_depth_of_other_things_on_the_same_ground_is_refused(frozen):
    def cubes(*places):
        return on_the_ground(*(("cuboid", (0.4, 0.4, 0.4), (x, y, 0.2)) for x, y in places))

    staged = cubes((-0.7, -0.6), (0.7, 0.7), (0.5, -0.7))
    assert len(completed(staged, frozen, depth=staged.depth).parts) == 3
    with pytest.raises(VolpartsError, match="not where the photo shows them"):
        completed(staged, frozen, depth=cubes((-0.7, 0.7), (0, 0), (1.1, 0)).depth)


def test_no_part_is_made_of_what_a_sensor_shows_to_be_ground(frozen):
    staged = on_the_ground(BOX, ("cuboid", (0.5, 0.5, 0.5), (0.7, 0, 0.25)))
    (part,) = completed(staged, frozen, depth=on_the_ground(BOX).depth).parts
    assert sorted(part.size) == pytest.approx(sorted(BOX[1]), abs=0.03)


def test_what_the_cues_miss_but_a_sensor_shows_gets_parts(frozen):
    staged = on_the_ground(BOX, ("cuboid", (0.5, 0.4, 0.35), (0.7, 0, 0.175)))
    scene = completed(on_the_ground(BOX), frozen, named=(0,), depth=staged.depth)
    missed = [part for part in scene.parts if part.approximate]
    assert {part.object for part in missed} == {1} and scene.unexplained < 0.05
    assert np.linalg.norm(missed[0].translation - staged.parts[1].solid.translation.numpy()) < 0.08
