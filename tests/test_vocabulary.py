"""Laws that every volume obeys, and the refusal of bad definitions."""

import os

import pytest
import roma
import torch
from PIL import Image
from staging import PAPER, PROFILED, canonical_pose

from volparts import VolpartsError
from volparts.cli import main
from volparts.common.paths import CONFIGS
from volparts.common.tensors import select
from volparts.experiments.evaluation import volume_iou
from volparts.geometry.contours import area, lift
from volparts.geometry.mesh import edges, triangle_normals
from volparts.geometry.rendering import rasterizer
from volparts.vocabulary import load_vocabulary, parse_vocabulary, sweep_volume, symmetry_of

GEONS = load_vocabulary("geons")
# Name your own file in VOLPARTS_VOCABULARY to put its volumes to the same laws.
NAMES = [path.stem for path in (CONFIGS / "vocabularies").glob("*.yaml")] + [
    os.environ.get("VOLPARTS_VOCABULARY", "paper")
]
VOLUMES = {name: volume for own in NAMES for name, volume in load_vocabulary(own).items()} | PROFILED
every_volume = pytest.mark.parametrize("volume", VOLUMES.values(), ids=VOLUMES)


def random_solid(volume):
    return volume.shapes(torch.rand(5))._replace(rotation=roma.random_rotmat(), translation=torch.tensor([0.1, 0.2, 3]))


def test_geons_contains_the_papers_volumes_unchanged():
    assert all(GEONS[name].definition == volume.definition for name, volume in PAPER.items())


@every_volume
def test_the_mesh_is_closed_faces_outwards_and_lies_on_the_volume(volume):
    vertices, triangles, surfaces = volume.mesh
    ends, _ = edges(triangles)
    assert len(vertices) - len(ends.unique(dim=0)) + len(triangles) == 2
    assert (triangle_normals(vertices[triangles]) * vertices[triangles].mean(1)).sum(1).min() > 0
    assert surfaces.unique().tolist() == list(range(len(volume.surfaces)))
    torch.testing.assert_close(volume.gauge(vertices), torch.ones(len(vertices)))


@every_volume
def test_unplace_undoes_place(volume):
    solid, points = random_solid(volume), torch.rand(50, 3) * 1.6 - 0.8
    torch.testing.assert_close(solid.unplace(solid.place(points)), points, atol=1e-4, rtol=0)


@every_volume
def test_equal_poses_share_one_canonical_pose_of_the_same_solid(volume):
    solid, symmetry = random_solid(volume), symmetry_of(volume)
    canonical, _ = canonical_pose(volume, solid)
    assert volume_iou(volume, canonical, volume, solid) > 0.99
    for turn, axes in zip(symmetry.turns, symmetry.axes, strict=True):
        other, _ = canonical_pose(volume, solid._replace(rotation=solid.rotation @ turn, size=solid.size[axes]))
        torch.testing.assert_close(other, canonical, atol=1e-4, rtol=0)


@every_volume
def test_every_view_shows_clockwise_faces_whose_normals_meet_the_camera(volume):
    sweep = sweep_volume(volume, 32, rasterizer("torch"), torch.device("cpu"))
    faces = select(sweep.faces, sweep.shares > 0)
    assert (sweep.shares.sum(1) > 0.85).all() and (area(faces.contours) > 0).all()
    assert (faces.normals * lift(faces.interior)).sum(2).mean(1).max() < 0


def test_canonical_poses_keep_track_of_the_surfaces():
    volume = PAPER["cuboid"]
    centres = torch.tensor([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0], [0, 0, -1], [0, 0, 1]])
    for _ in range(10):
        solid = random_solid(volume)
        canonical, renamed = canonical_pose(volume, solid)
        torch.testing.assert_close(canonical.place(centres[renamed]), solid.place(centres))


def test_the_symmetries_of_the_papers_volumes():
    found = {name: (len(symmetry_of(volume).turns), symmetry_of(volume).axial) for name, volume in PAPER.items()}
    assert found == {
        "cuboid": (24, False),
        "cylinder": (8, True),
        "tapered_cylinder": (4, True),
        "ellipsoid": (24, False),
        "bent_ellipsoid": (2, False),
    }


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("section", "oval"),
        ("section", [[1, 0], [0, 1], [0.1, 0.1], [-1, 0], [0, -1]]),
        ("profile", "wavy"),
        ("profile", [[1, 0]]),
        ("profile", [[1, 0], [-1, 1]]),
        ("size", {"x": 1}),
        ("size", {"x": [2, 1], "y": 1, "z": 1}),
        ("taper", [0, 2]),
        ("bend", 3),
        ("surfaces", ["one"]),
        ("colour", "red"),
    ],
)
def test_a_bad_definition_is_refused_with_its_field(field, value):
    with pytest.raises(VolpartsError, match=f"thing.{field}"):
        parse_vocabulary({"thing": {"section": "circle", "size": {"x": 1, "y": 1, "z": 1}, field: value}})


@pytest.mark.parametrize(
    ("profile", "cause"),
    [([[2, 0], [3, 1], [2, 2], [1, 1], [2, 0]], "a hole.*torus"), ([[1, 0], [0.5, 1], [1, 2]], "a waist")],
)
def test_a_shape_that_is_not_convex_is_refused_with_the_reason(profile, cause):
    with pytest.raises(VolpartsError, match=f"{cause}.*convex"):
        parse_vocabulary({"thing": {"section": "circle", "size": {"x": 1, "y": 1, "z": 1}, "profile": profile}})


def test_a_profile_has_a_surface_for_each_flat_end_however_it_is_written():
    assert [volume.surfaces[-1] for volume in PROFILED.values()] == ["side", "bottom", "bottom", "top"]
    fields = {"section": "circle", "size": {"x": 1, "y": "x", "z": 2}}
    written = [[[1, -1], [1, 0], [0, 1]], [[0, 30], [5, 20], [5, 10], [0, 10]]]
    first, second = (parse_vocabulary({"a": fields | {"profile": points}})["a"] for points in written)
    assert torch.equal(first.outline, second.outline)


def test_a_file_reads_as_editors_save_it(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes(b"\xef\xbb\xbfrod:\r\n  section: circle\r\n  size: {x: 1e-1, y: x, z: 1}\r\n")
    assert load_vocabulary(path)["rod"].size[0] == (0.1, 0.1)


def test_a_repeated_name_is_refused(tmp_path):
    (tmp_path / "mine.yaml").write_text("rod: {section: circle, size: {x: 1, y: x, z: 3}}\n" * 2)
    with pytest.raises(VolpartsError, match="rod is given twice"):
        load_vocabulary(tmp_path / "mine.yaml")


def test_names_stay_text_and_small_aliases_work(tmp_path):
    rod = "{section: circle, size: {x: 1, y: x, z: 010}, surfaces: [on, off, null]}"
    (tmp_path / "mine.yaml").write_text(f"no: &rod {rod}\noff: *rod\n010: {{<<: *rod, taper: 0.5}}\n1.50: *rod")
    volumes = load_vocabulary(tmp_path / "mine.yaml")
    assert list(volumes) == ["no", "off", "010", "1.50"]
    assert (volumes["010"].surfaces, volumes["010"].size[2], volumes["010"].taper) == (
        ("on", "off", "null"),
        (10, 10),
        (0.5, 0.5),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: " + "[" * 100_000, "nested too deeply"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "aliases"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(300)), "nested too deeply"),
        ("a: &a {section: *a}", "within its own anchor"),
        ("#" * 10**6, "over 500 kB"),
    ],
    ids=["nested", "aliases", "nested by aliases", "a loop", "large"],
)
def test_a_file_that_would_exhaust_the_machine_is_refused(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(VolpartsError, match=cause):
        load_vocabulary(tmp_path / "mine.yaml")


def test_a_full_taper_has_finite_normals_at_its_tip():
    (cone,) = parse_vocabulary({"cone": {"section": "circle", "size": {"x": 1, "y": "x", "z": 2}, "taper": 1}}).values()
    corners = cone.mesh.vertices[cone.mesh.triangles]
    normals = random_solid(cone).place_with_normals(corners[:, 0], triangle_normals(corners))[1]
    torch.testing.assert_close(normals.norm(dim=1), torch.ones(len(normals)))


def test_one_command_draws_a_users_vocabulary(tmp_path):
    (tmp_path / "mine.yaml").write_text("'$\\oops$': {section: square, size: {x: 1, y: 2, z: 3}}")
    assert main(["vocabulary", str(tmp_path / "mine.yaml"), f"output={tmp_path / 'mine.png'}"]) == 0
    assert len(Image.open(tmp_path / "mine.png").convert("RGB").getcolors(10**6)) > 50
