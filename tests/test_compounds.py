"""Objects of several parts: how they are rendered, grouped, joined and pointed out."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from staging import CAMERA, PAPER, from_cues, on_the_ground, overlap, perfect_cues, placed, scene_of, turn

from volparts import VolpartsError
from volparts.data.synthetic import render_scene
from volparts.data.synthetic.compounds import make_compound
from volparts.data.synthetic.objects import carried
from volparts.placement.objects import with_own_objects
from volparts.placement.ranking import name_alike
from volparts.placement.relations import relate
from volparts.vocabulary import load_vocabulary, parse_vocabulary

LAMP = (
    ("cylinder", (0.6, 0.6, 0.16), (0, 0, 0.08)),
    ("cylinder", (0.12, 0.12, 0.6), (0, 0, 0.46)),
    ("tapered_cylinder", (0.75, 0.75, 0.45), (0, 0, 0.985)),
)
MALLET = (
    ("cuboid", (0.3, 0.65, 0.3), (0.5, 0, 0.15)),
    ("cylinder", (0.14, 0.14, 1.1), (-0.2, 0, 0.15), turn(0, np.pi / 2, 0)),
)
TABLE = (
    ("cuboid", (1.2, 0.8, 0.1), (0, 0, 0.85)),
    *(("cylinder", (0.11, 0.11, 0.8), (x, y, 0.4)) for x in (-0.5, 0.5) for y in (-0.3, 0.3)),
)
OWN = {
    "brick": {"section": "square", "size": {"x": [0.3, 1], "y": [0.3, 1], "z": [0.3, 1]}},
    "pencil": {"section": [[1, 0], [-0.5, 1], [-0.5, -1]], "size": {"x": 1, "y": "x", "z": [4, 12]}},
}


@pytest.mark.parametrize(
    "vocabulary", [PAPER, load_vocabulary("geons"), parse_vocabulary(OWN), {"egg": PAPER["ellipsoid"]}]
)
def test_any_vocabulary_gets_compound_objects_whose_parts_keep_to_its_ranges(vocabulary):
    connected = []
    for seed in range(25):
        made = make_compound(np.random.default_rng(seed), vocabulary, 1, exact=True)
        assert len(made.parts) >= 2
        for volume, solid, _ in made.parts:
            low, high = volume.limits
            assert (solid.size.log() - high[:3]).max() <= (solid.size.log() - low[:3]).min() + 1e-4  # some scale suits
            assert low[3] - 1e-6 <= solid.taper <= high[3] + 1e-6 and low[4] - 1e-6 <= solid.bend <= high[4] + 1e-6
        (scene,) = relate([scene_of(*((part.volume, carried(part.solid, made.solid)) for part in made.parts))])
        connected.append({part.object for part in scene.parts} == {0})
    assert np.mean(connected) >= 0.8


def test_the_true_poses_of_a_compounds_parts_lie_on_its_depth():
    for index in range(4):
        scene = render_scene(PAPER, "test", index, layout="compound", exact=True, count=1)
        points = torch.from_numpy(scene.camera.pixel_rays()) * torch.from_numpy(scene.depth)[..., None]
        assert {part.object for part in scene.parts} == {0}
        for part in scene.parts:
            assert (part.volume.gauge(part.solid.unplace(points[part.visible])) - 1).abs().median() < 0.05


def test_shapes_reach_their_limits_but_are_mostly_usual():
    sizes = PAPER["cylinder"].shapes(torch.linspace(0, 1, 1001)[:, None].expand(-1, 5)).size
    lengths = sizes[:, 2] / sizes[:, 0]
    assert lengths[[0, -1]].tolist() == pytest.approx([0.06, 24], rel=1e-4) and (lengths.diff() > 0).all()
    assert ((lengths >= 0.3) & (lengths <= 4)).float().mean() == pytest.approx(0.753, abs=0.01)
    with pytest.raises(VolpartsError, match=r"brick.usual.z must run from low to high within \[0.3, 1\]"):
        parse_vocabulary({"brick": OWN["brick"] | {"usual": {"z": [0.1, 1]}}})


def test_a_plain_part_leaves_a_much_larger_solid_and_a_part_on_no_solid_is_an_object():
    objects = np.repeat([[1] * 6 + [2] * 3 + [0]], 2, 0)
    areas = [np.repeat([np.isin(np.arange(10), columns)], 2, 0) for columns in ([0, 1], [2, 3], [6, 7], [9])]
    separated = with_own_objects(objects, areas, plain=[True, False, True, False])
    assert separated[0].tolist() == [3, 3, 1, 1, 1, 1, 2, 2, 2, 6]


@pytest.mark.parametrize(
    ("pieces", "pitch", "solids"),
    [(LAMP, 0.25, True), (MALLET, 0.9, True), (TABLE, 0.3, True), (LAMP, 0.25, False), (MALLET, 0.9, False)],
)
@pytest.mark.parametrize("ground", [True, False])
def test_an_objects_parts_are_fitted_together_at_one_scale(frozen, pieces, pitch, ground, solids):
    staged = on_the_ground(*pieces, objects=[0] * len(pieces), pitch=pitch)
    scene, pairs = placed(staged if ground else replace(staged, height=None), frozen, solids=solids)
    assert len(scene.parts) == len(pieces) and {part.object for part in scene.parts} == {0}
    scales = [float(true.solid.translation.norm()) / np.linalg.norm(part.translation) for part, true in pairs]
    assert np.ptp(np.log(scales)) < 0.05
    assert np.median([overlap(part, (true.volume, true.solid)) for part, true in pairs]) > 0.65
    assert len(scene.relations) >= len(pieces) - 1


def test_like_parts_get_the_name_that_they_favour_together():
    volumes = np.array([[0, 1], [1, 0], [1, -1], [0, -1]])
    slots = name_alike(volumes, np.array([[0.5, 0.4], [0.7, 0.2], [0.9, 0], [0.5, 0]]), np.zeros(4, int))
    assert volumes[range(4), slots].tolist() == [1, 1, 1, 0]


@pytest.fixture(scope="module")
def lamp_and_box():
    return on_the_ground(*LAMP, ("cuboid", (0.4, 0.4, 0.4), (0.8, -0.5, 0.2)), objects=[0, 0, 0, 1], pitch=0.25)


def test_from_true_cues_a_lamp_is_one_object_and_the_box_beside_it_another(frozen, lamp_and_box):
    scene = from_cues(lamp_and_box, perfect_cues(lamp_and_box, solids=True), frozen).scene
    objects = {part.object: sorted(p.volume for p in scene.parts if p.object == part.object) for part in scene.parts}
    assert sorted(objects.values()) == [["cuboid"], ["cylinder", "cylinder", "tapered_cylinder"]]


def test_from_pixels_a_lamp_is_one_object_and_the_box_beside_it_another(model, lamp_and_box):
    scene = model(lamp_and_box.image, CAMERA)
    objects = [[part for part in scene.parts if part.object == number] for number in {p.object for p in scene.parts}]
    (box,), lamp = sorted(objects, key=len)
    shade, stem, base = sorted(lamp, key=lambda part: part.translation[1])
    assert [part.volume for part in (box, shade, base)] == ["cuboid", "tapered_cylinder", "cylinder"]
    assert dict([*stem.runners_up, (stem.volume, stem.probability)])["cylinder"] > 0.25  # too thin to be sure of


@pytest.mark.parametrize("kind", ["box", "point", "mask"])
def test_a_prompt_gives_all_the_parts_of_its_object_and_no_other(model, lamp_and_box, kind):
    def prompt(parts):
        mask = np.any([part.visible for part in parts], 0)
        pixels, last = np.argwhere(mask)[:, ::-1], np.argwhere(parts[-1].visible)[:, ::-1]
        return {kind: {"box": [*pixels.min(0), *pixels.max(0)], "point": np.median(last, 0), "mask": mask}[kind]}

    lamp = model(lamp_and_box.image, CAMERA, **prompt(lamp_and_box.parts[:3]))
    assert sorted(part.volume for part in lamp.parts) == ["cylinder", "cylinder", "tapered_cylinder"]
    assert [part.volume for part in model(lamp_and_box.image, CAMERA, **prompt(lamp_and_box.parts[3:])).parts] == [
        "cuboid"
    ]
