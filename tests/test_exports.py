"""Each file is loaded by a reader that shares no code with its writer, and compared with the result."""

import mujoco
import numpy as np
import pygltflib
import pytest
import roma
import torch
import trimesh
import yourdfpy
from staging import CAMERA, from_true_faces, posed, scene_of, stage

from volparts import Camera, Scene, VolpartsError
from volparts.io.export.collision import convex_pieces
from volparts.vocabulary import load_vocabulary, parse_vocabulary

GEONS = load_vocabulary("geons")
TO_WORLD = np.array([[0, 0, 1, 0.1], [-1, 0, 0, 0.2], [0, -1, 0, 0.7], [0, 0, 0, 1]])
NASTY = 'a <b> & "c"\n\x01é#'


@pytest.fixture
def scene():
    point = {"section": "circle", "size": {"x": 1, "y": 1, "z": 2}, "taper": 1}
    ball = {"section": "circle", "profile": "round", "size": {"x": 1, "y": 1, "z": 1}}
    objects = [
        (
            volume,
            volume.shapes(torch.rand(5))._replace(
                rotation=roma.random_rotmat(), translation=torch.randn(3) / 2 + torch.tensor([0, 0, 4])
            ),
        )
        for volume in (GEONS | parse_vocabulary({NASTY: point, "ball": ball})).values()
    ]
    return scene_of(
        *objects,
        camera=Camera.from_opencv([[500, 0, 200], [0, 520, 300], [0, 0, 1]], None, (640, 480)),
        units="metres",
    )


def surface(scene, part):
    return part.solid.place(scene.volumes[part.volume].tessellate(96, 49).vertices).numpy()


def extremes(points):
    return np.stack([points.min(0), points.max(0)])


def in_pixels(scene, points):
    return extremes(scene.camera.project(torch.tensor(points)).numpy())


@pytest.mark.parametrize("to_world", [None, TO_WORLD])
def test_a_glb_seen_through_its_own_camera_lines_up_with_the_photo(scene, tmp_path, to_world):
    scene.export(tmp_path / "a.glb", to_world)
    file = pygltflib.GLTF2().load(tmp_path / "a.glb")

    def values(number, dtype):
        accessor = file.accessors[number]
        start = file.bufferViews[accessor.bufferView].byteOffset + (accessor.byteOffset or 0)
        return np.frombuffer(
            file.binary_blob(), dtype, accessor.count * (3 if accessor.type == "VEC3" else 1), start
        ).reshape(-1, 3)

    (eye,), nodes = ([node for node in file.nodes if getattr(node, kind) is not None] for kind in ("camera", "mesh"))
    to_eye, lens = np.linalg.inv(np.reshape(eye.matrix or np.eye(4), (4, 4)).T), file.cameras[0].perspective
    (group,) = (node for node in file.nodes if node.name == "object_0")
    to_eye = to_eye @ np.reshape(group.matrix, (4, 4)).T
    # The symmetric view reaches as far from the principal point as the photo's farther edge.
    half = np.array([639.5 - 200, 300.5])
    for index, (part, node) in enumerate(zip(scene.parts, nodes, strict=True)):
        primitive, pose = file.meshes[node.mesh].primitives[0], to_eye @ np.reshape(node.matrix, (4, 4)).T
        mesh = trimesh.Trimesh(values(primitive.attributes.POSITION, np.float32), values(primitive.indices, np.uint32))
        assert mesh.is_volume and len(mesh.faces) < 600 and node.name.startswith(f"{index}_{part.volume[:6]}")
        x, y, z = trimesh.transform_points(mesh.vertices, pose).T
        screen = np.c_[x / lens.aspectRatio, -y] / (-z * np.tan(lens.yfov / 2))[:, None]
        np.testing.assert_allclose(extremes(screen * half + (200, 300)), in_pixels(scene, surface(scene, part)), atol=1)
        np.testing.assert_allclose(pose[:3, 3] * (1, -1, -1), part.translation, atol=1e-5)


def test_an_obj_has_one_named_watertight_group_for_each_part(scene, tmp_path):
    scene.export(tmp_path / "a.obj")
    meshes = trimesh.load_scene(tmp_path / "a.obj", split_groups=True, group_material=False).geometry
    assert (tmp_path / "a.obj").read_text().count("\no object_0\n") == 1
    assert len(meshes) == len(scene.parts)
    for name, mesh in meshes.items():
        expected = in_pixels(scene, surface(scene, scene.parts[int(name.split("_")[0])]))
        assert mesh.is_volume
        np.testing.assert_allclose(in_pixels(scene, mesh.vertices * (1, -1, -1)), expected, atol=1)


def check_extents(scene, part, points, margin):
    """`points` are in the world."""
    expected = extremes(trimesh.transform_points(surface(scene, part), TO_WORLD)) + np.c_[[-margin, margin]]
    np.testing.assert_allclose(extremes(points), expected, atol=0.012)


@pytest.mark.parametrize("margin", [0, 0.03])
def test_mujoco_finds_the_poses_and_extents(scene, tmp_path, margin):
    scene.export(tmp_path / "a.xml", TO_WORLD, margin)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "a.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    kinds = {}
    for body, part in enumerate(scene.parts, 1):
        np.testing.assert_allclose(data.xmat[body].reshape(3, 3), TO_WORLD[:3, :3] @ part.rotation, atol=1e-5)
        np.testing.assert_allclose(data.xpos[body], TO_WORLD[:3] @ [*part.translation, 1], atol=1e-5)
        geoms = np.flatnonzero(model.geom_bodyid == body)
        kind = mujoco.mjtGeom(model.geom_type[geoms[0]]).name.removeprefix("mjGEOM_").lower()
        kinds[part.volume] = kind, len(geoms)
        if kind == "mesh":
            points = [
                model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
                @ data.geom_xmat[geom].reshape(3, 3).T
                + data.geom_xpos[geom]
                for geom, mesh in zip(geoms, model.geom_dataid[geoms], strict=True)
            ]
            check_extents(scene, part, np.concatenate(points), margin)
        else:
            half = part.size[{"cylinder": [0, 2], "sphere": [0]}.get(kind, [0, 1, 2])] / 2
            np.testing.assert_allclose(model.geom_size[geoms[0], : len(half)], half + margin, atol=1e-5 + margin / 15)
    expected = {"cuboid": ("box", 1), "cylinder": ("cylinder", 1), "ellipsoid": ("ellipsoid", 1), "ball": ("sphere", 1)}
    assert kinds.items() >= (expected | {"wedge": ("mesh", 1), "bent_cylinder": ("mesh", 6)}).items()


def test_a_urdf_parser_finds_the_poses_and_extents(scene, tmp_path):
    scene.export(tmp_path / "a b.urdf", TO_WORLD, 0.01)
    robot = yourdfpy.URDF.load(str(tmp_path / "a b.urdf"), build_collision_scene_graph=True, load_collision_meshes=True)
    assert robot.validate()
    for part, link in zip(scene.parts, robot.robot.links[1:], strict=True):
        pose, graph = robot.get_transform(link.name, collision_geometry=True), robot.collision_scene.graph
        np.testing.assert_allclose(
            pose[:3], TO_WORLD[:3] @ np.r_[np.c_[part.rotation, part.translation], [[0, 0, 0, 1]]], atol=1e-5
        )
        pieces = [robot.collision_scene.geometry[graph[node][1]] for node in graph.transforms.children[link.name]]
        check_extents(
            scene, part, trimesh.transform_points(np.concatenate([own.vertices for own in pieces]), pose), 0.01
        )
    assert (
        robot.link_map["0_cuboid"].collisions[0].geometry.box
        and robot.link_map["1_cylinder"].collisions[0].geometry.cylinder
    )


def test_convex_pieces_hold_the_part_and_its_margin_but_not_the_hollow_of_a_bend(scene):
    for part in scene.parts:
        volume = scene.volumes[part.volume]
        points = part.solid.deform(volume.tessellate(20, 15).vertices)
        points = (points + 0.019 * torch.nn.functional.normalize(torch.randn_like(points), dim=1)).numpy()
        pieces = convex_pieces(volume, part, 0.02)
        assert np.any(
            [(points @ p.face_normals.T <= (p.triangles_center * p.face_normals).sum(1) + 1e-6).all(1) for p in pieces],
            0,
        ).all()
        if part.shape.get("bend"):
            body = trimesh.Trimesh(part.solid.deform(volume.mesh.vertices), volume.mesh.triangles).volume
            assert sum(piece.volume for piece in convex_pieces(volume, part, 0)) < 1.15 * body


@pytest.mark.parametrize("suffix", ["urdf", "mjcf"])
def test_simulators_refuse_relative_units_and_say_how_to_get_metres(tmp_path, suffix):
    with pytest.raises(VolpartsError, match=r"read as metres.*known_length"):
        scene_of(posed("cuboid")).export(tmp_path / f"a.{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("matrix", [np.eye(3), 2 * np.eye(4), np.diag([1, 1, -1, 1]), TO_WORLD.T])
def test_a_transform_that_is_not_rigid_is_refused(scene, tmp_path, matrix):
    with pytest.raises(VolpartsError, match="camera_to_world must be"):
        scene.export(tmp_path / "a.glb", matrix)


def test_a_scene_without_parts_still_exports(tmp_path):
    for suffix in ("glb", "obj", "xml", "urdf"):
        scene_of(units="metres").export(tmp_path / f"a.{suffix}")
    assert len(pygltflib.GLTF2().load(tmp_path / "a.glb").cameras) == 1
    assert mujoco.MjModel.from_xml_path(str(tmp_path / "a.xml")).nbody == 1


def test_each_urdf_link_has_the_mass_and_inertia_without_which_gazebo_drops_it(scene, tmp_path):
    scene.export(tmp_path / "a.urdf")
    links = yourdfpy.URDF.load(str(tmp_path / "a.urdf")).robot.links[1:]
    assert all(link.inertial.mass > 0 and np.linalg.eigvalsh(link.inertial.inertia).min() > 0 for link in links)
    size, box = scene.parts[0].size, links[0].inertial
    assert box.mass == pytest.approx(1000 * size.prod(), rel=1e-4)
    np.testing.assert_allclose(box.inertia, np.diag(box.mass * (size @ size - size**2) / 12), atol=1e-4)


def test_a_ball_as_it_is_fitted_is_a_urdf_sphere_that_holds_it(model, tmp_path):
    scene = model(stage(posed("ellipsoid", fractions=(0.5,) * 5)).image, CAMERA).with_length(0.07)
    scene.export(tmp_path / "a.urdf", margin=0.001)
    (collision,) = yourdfpy.URDF.load(str(tmp_path / "a.urdf")).robot.links[1].collisions
    assert collision.geometry.sphere.radius == pytest.approx(scene.parts[0].size.max() / 2 + 0.001)


@pytest.mark.parametrize("stored", [False, True])
def test_a_part_can_be_given_another_volume_of_the_vocabulary(frozen, tmp_path, stored):
    scene = from_true_faces(stage(posed("tapered_cylinder")), frozen).with_length(0.1)
    scene.save(tmp_path / "a.json")
    scene = Scene.load(tmp_path / "a.json") if stored else scene
    for volume, kind in [("cuboid", "box"), ("cylinder", "cylinder"), ("bent_ellipsoid", "mesh")]:
        scene.parts[0].volume = volume
        scene.export(tmp_path / "a.xml")
        assert f'type="{kind}"' in (tmp_path / "a.xml").read_text()
    scene.parts[0].volume = "cube"
    with pytest.raises(VolpartsError, match="cube is not one of this scene's volumes"):
        scene.export(tmp_path / "a.glb")
