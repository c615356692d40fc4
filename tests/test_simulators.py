"""Exports in the simulators that read them, and the marks and options that every format has."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlparse
from xml.etree import ElementTree

import mujoco
import numpy as np
import pygltflib
import pytest
import trimesh
import yourdfpy
from arranging import arranged, crowd, piece, room

from volparts.vocabulary.colours import GROUND_COLOUR, colour_of

MARGIN = 0.005
BOX_MASS = 1000 * 0.2 * 0.1 * 0.06
PROBE_RADIUS = 0.01
PROBE_AT = (-0.05, 0.85 + PROBE_RADIUS + 0.002, 0.03)  # 2 mm behind the crowd's box, so 3 mm within its margin


@pytest.fixture
def bullet():
    pybullet = pytest.importorskip("pybullet")
    pybullet.connect(pybullet.DIRECT)
    pybullet.setGravity(0, 0, -9.81)
    yield pybullet
    pybullet.disconnect()


def load_bodies(bullet, path):
    files = ElementTree.parse(path).iter("body_file")
    return {file.get("name"): bullet.loadURDF(str(path.parent / file.get("filename"))) for file in files}


def centres(bullet, bodies):
    return np.array([bullet.getBasePositionAndOrientation(body)[0] for body in bodies.values()])


def simulate(bullet, seconds):
    for _ in range(round(240 * seconds)):
        bullet.stepSimulation()


def in_mujoco(path):
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return model, data


@pytest.mark.parametrize("margin", [0, MARGIN])
def test_in_pybullet_free_objects_start_in_place_and_stand_still(bullet, tmp_path, margin):
    crowd().export(tmp_path / "a.urdf", margin=margin, free=True)
    bodies = load_bodies(bullet, tmp_path / "a.urdf")
    assert list(bodies) == ["ground", *(f"object_{number}" for number in range(5))]
    start = centres(bullet, bodies)
    np.testing.assert_allclose(start[1:3], [(0, 0.8, 0.03), (0.03, 0.8, 0.11)], atol=1e-6)
    links = range(-1, bullet.getNumJoints(bodies["object_0"]))
    assert sum(bullet.getDynamicsInfo(bodies["object_0"], link)[0] for link in links) == pytest.approx(BOX_MASS)
    bullet.performCollisionDetection()
    # PyBullet itself pads each convex shape by a millimetre.
    assert min(contact[8] for contact in bullet.getContactPoints()) > -0.0021
    simulate(bullet, 2)
    assert np.linalg.norm(centres(bullet, bodies) - start, axis=1).max() < 0.003


@pytest.mark.parametrize("margin", [0, MARGIN])
def test_in_pybullet_a_free_object_falls_and_can_be_pushed(bullet, tmp_path, margin):
    box = piece("cuboid", (0.1, 0.1, 0.1), (0, 0.8, 0.05), object=0)
    lifted = piece("tapered_cylinder", (0.1, 0.1, 0.05), (0, 0.8, 0.2), object=1)
    arranged(box, lifted).export(tmp_path / "a.urdf", margin=margin, free=True)
    bodies = load_bodies(bullet, tmp_path / "a.urdf")
    start = centres(bullet, bodies)
    simulate(bullet, 1)
    np.testing.assert_allclose(centres(bullet, bodies) - start, [(0, 0, 0), (0, 0, 0), (0, 0, -0.075)], atol=0.003)
    bullet.resetBaseVelocity(bodies["object_1"], (0.6, 0, 0))
    simulate(bullet, 1)
    assert centres(bullet, bodies)[2, 0] > 0.01


@pytest.mark.parametrize("mass", [0, 1])
def test_in_pybullet_a_users_body_meets_the_margin_of_a_free_object(bullet, tmp_path, mass):
    crowd().export(tmp_path / "a.urdf", margin=MARGIN, free=True)
    load_bodies(bullet, tmp_path / "a.urdf")
    sphere = bullet.createCollisionShape(bullet.GEOM_SPHERE, radius=PROBE_RADIUS)
    probe = bullet.createMultiBody(mass, sphere, basePosition=PROBE_AT)
    bullet.performCollisionDetection()
    assert min(contact[8] for contact in bullet.getContactPoints(probe)) == pytest.approx(-0.003, abs=1e-4)


def test_in_pybullet_a_fixed_room_stays_where_it_is_after_its_folder_has_moved(bullet, tmp_path):
    scene = room()
    scene.export(tmp_path / "here" / "a.urdf")
    shutil.move(tmp_path / "here", tmp_path / "over there")
    body = bullet.loadURDF(str(tmp_path / "over there" / "a.urdf"))
    simulate(bullet, 0.1)
    for link, part in enumerate(scene.parts, 1):
        low, high = np.array(bullet.getAABB(body, link))[:, 2]
        assert (low + high) / 2 == pytest.approx(0.08 + 0.16 * (part.id % 5), abs=0.002)
        assert high - low == pytest.approx(0.16, abs=0.01)


def test_a_second_export_lists_only_its_own_bodies_and_leaves_the_first_whole(bullet, tmp_path):
    scene = crowd()
    scene.export(tmp_path / "a.urdf", free=True)
    shutil.copy(tmp_path / "a.urdf", tmp_path / "kept.urdf")
    replace(scene, parts=[scene.parts[0].scaled(2)]).export(tmp_path / "a.urdf", free=True, ground=False)
    assert list(load_bodies(bullet, tmp_path / "a.urdf")) == ["object_0"]
    kept = load_bodies(bullet, tmp_path / "kept.urdf")
    assert len(kept) == 6
    assert bullet.getDynamicsInfo(kept["object_0"], -1)[0] == pytest.approx(BOX_MASS)


def test_the_guide_loads_every_body_in_pybullet(tmp_path, monkeypatch):
    pybullet = pytest.importorskip("pybullet")
    guide = (Path(__file__).parents[1] / "docs/collision-shapes.md").read_text("utf-8")
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL) if "import pybullet" in block)
    monkeypatch.chdir(tmp_path)
    crowd().export("out/table.jpg.urdf", free=True)
    exec(code, {})
    try:
        assert pybullet.getNumBodies() == 6
    finally:
        pybullet.disconnect()


def test_every_mesh_of_a_urdf_is_in_a_ros_package_and_no_path_is_absolute(tmp_path):
    crowd().export(tmp_path / "a.urdf", margin=MARGIN, free=True)
    packages = {ElementTree.parse(path).findtext("name"): path.parent for path in tmp_path.rglob("package.xml")}
    meshes = [mesh for path in tmp_path.rglob("*.urdf") for mesh in ElementTree.parse(path).iter("mesh")]
    assert meshes
    for mesh in meshes:
        address = urlparse(mesh.get("filename"))
        assert address.scheme == "package"
        assert trimesh.load_mesh(packages[address.netloc] / address.path.lstrip("/")).is_volume
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in tmp_path.rglob("*.*"))


def test_mujoco_reads_a_urdf_with_its_meshes_and_floating_joints(tmp_path):
    crowd().export(tmp_path / "a.urdf", free=True)
    model, _ = in_mujoco(tmp_path / "a.urdf")
    assert model.nq == 5 * 7
    assert model.nmesh == 1


def test_in_mujoco_a_margin_changes_neither_the_mass_nor_the_rest_of_free_bodies(tmp_path):
    crowd().export(tmp_path / "bare.xml", free=True)
    crowd().export(tmp_path / "grown.xml", margin=MARGIN, free=True)
    bare, _ = in_mujoco(tmp_path / "bare.xml")
    model, data = in_mujoco(tmp_path / "grown.xml")
    assert model.body("object_0").mass == pytest.approx(BOX_MASS)
    np.testing.assert_allclose(model.body_mass, bare.body_mass)
    np.testing.assert_allclose(model.body_inertia, bare.body_inertia, rtol=1e-5)
    assert data.contact.dist.min(initial=0) > -1e-4
    start = data.xpos.copy()
    mujoco.mj_step(model, data, 1000)
    assert np.linalg.norm(data.xpos - start, axis=1).max() < 0.002


def test_in_mujoco_a_users_body_meets_the_margin_of_a_free_object_and_the_ground(tmp_path):
    crowd().export(tmp_path / "a.xml", margin=MARGIN, free=True)
    x, y, _ = PROBE_AT
    probe = f'<body pos="{x} {y} 0.009"><freejoint/><geom name="probe" size="{PROBE_RADIUS}"/></body>'
    (tmp_path / "b.xml").write_text(f'<mujoco><include file="a.xml"/><worldbody>{probe}</worldbody></mujoco>')
    model, data = in_mujoco(tmp_path / "b.xml")
    gaps = {frozenset(model.geom(geom).name for geom in contact.geom): contact.dist for contact in data.contact}
    assert gaps[frozenset({"probe", "margin_0_cuboid"})] == pytest.approx(-0.003, abs=1e-5)
    assert gaps[frozenset({"probe", "ground"})] == pytest.approx(-0.001, abs=1e-5)


def test_a_glb_has_linear_colours_that_show_as_the_overlays_do(tmp_path):
    crowd().export(tmp_path / "a.glb")
    file = pygltflib.GLTF2().load(tmp_path / "a.glb")
    materials = {mesh.name: file.materials[mesh.primitives[0].material] for mesh in file.meshes}
    for name, colour in {"0_cuboid": colour_of("cuboid"), "ground": GROUND_COLOUR}.items():
        linear = np.array(materials[name].pbrMetallicRoughness.baseColorFactor[:3])
        np.testing.assert_allclose(255 * (1.055 * linear ** (1 / 2.4) - 0.055), colour, atol=0.01)


def read_marks(path):
    """Return whether each named solid of a file is marked as approximate."""
    if path.suffix == ".glb":
        nodes = pygltflib.GLTF2().load(path).nodes
        return {node.name: node.extras.get("approximate", False) for node in nodes if node.mesh is not None}
    if path.suffix == ".obj":
        lines = path.read_text().splitlines()
        return {line[2:]: lines[n + 1] == "usemtl approximate" for n, line in enumerate(lines) if line[:2] == "g "}
    if path.suffix == ".urdf":
        links = yourdfpy.URDF.load(str(path), load_meshes=False).robot.links[1:]
        return {link.name: link.visuals[0].material.name == "approximate" for link in links}
    model, _ = in_mujoco(path)
    geoms = [model.geom(number) for number in range(model.ngeom)]
    return {geom.name.removesuffix("_0"): geom.group[0] == 1 for geom in geoms}


@pytest.mark.parametrize("suffix", ["glb", "obj", "xml", "urdf"])
@pytest.mark.parametrize("ground", [True, False])
def test_every_format_marks_a_rooms_approximate_parts_and_can_leave_out_the_ground(tmp_path, suffix, ground):
    scene = room()
    scene.export(tmp_path / f"a.{suffix}", ground=ground)
    expected = {f"{part.id}_{part.volume}": part.approximate for part in scene.parts}
    if ground:
        expected["ground"] = False
    assert read_marks(tmp_path / f"a.{suffix}") == expected


def test_without_its_ground_a_scene_keeps_the_grounds_frame(tmp_path):
    crowd().export(tmp_path / "a.xml", free=True, ground=False)
    _, data = in_mujoco(tmp_path / "a.xml")
    np.testing.assert_allclose(data.body("object_0").xpos, (0, 0.8, 0.03), atol=1e-6)
