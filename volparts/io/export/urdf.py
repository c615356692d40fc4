"""URDF, in a form that ROS, PyBullet and MuJoCo all read.

ROS finds a mesh only by an absolute path or within a package, so the files that a URDF refers to form a package.
PyBullet welds floating joints and frees only a file's root link, so each free object also gets a file of its own.
"""

import hashlib
import warnings
from importlib.resources import files
from typing import NamedTuple
from xml.etree.ElementTree import Comment, Element, SubElement

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from trimesh.exchange.stl import export_stl

from volparts.io.export.collision import (
    ROLLING_FRICTION,
    Primitive,
    convex_pieces,
    free_primitive_of,
    is_ball,
    primitive_of,
)
from volparts.io.export.pieces import wall_slabs
from volparts.io.export.shapes import (
    GROUND_MATERIAL,
    WALL_MATERIAL,
    Material,
    Pose,
    ground_patch,
    material_of,
    mesh_of,
    name_of,
    numbers,
    objects_of,
    pose_of,
    rgba,
    xml_bytes,
)
from volparts.parts import Part
from volparts.scene import Scene
from volparts.vocabulary import Volume

PACKAGE = "volparts_assets"
PACKAGE_FILES = ("package.xml", "CMakeLists.txt")
MESHES = "meshes"
DENSITY = 1000.0  # kg/m³: water's, which MuJoCo assumes too
GROUND_DEPTH = 0.1  # metres
# In PyBullet, two links collide if the group of one shares a bit with the mask of the other. A user's bodies are in
# groups 1 and 2. So the scene's solids meet everything, while its margins meet only those bodies.
SOLID = {"group": "64", "mask": "-1"}
MARGIN = {"group": "0", "mask": "3"}

Assets = dict[str, bytes]  # by their paths from the URDF's folder


class Geometry(NamedTuple):
    tag: str
    attributes: dict[str, str]


class Solid(NamedTuple):
    """A part, a wall or the ground, in its own frame."""

    name: str
    pose: Pose  # in the world
    mesh: trimesh.Trimesh  # gives its mass and inertia
    geometries: list[Geometry]
    material: Material


def urdf_bytes(scene: Scene, camera_to_world: Pose, margin: float, free: bool) -> tuple[bytes, Assets]:
    """Return a URDF with a link for each part, and the files that it refers to."""
    assets: Assets = {}
    root = _robot("volparts")
    SubElement(root, "link", name="world")
    for fixture in _fixtures(scene, camera_to_world):
        _add_link(root, fixture)
        _add_joint(root, "world", fixture.name, "fixed", fixture.pose)

    firsts: dict[int, Solid] = {}
    for part in scene.parts:
        volume = scene.volumes[part.volume]
        solid = _solid(volume, part, camera_to_world, _enclosing(volume, part, margin, assets))
        first = firsts.setdefault(part.object, solid)
        _add_link(root, solid)
        if free and first is not solid:
            _add_joint(root, first.name, solid.name, "fixed", np.linalg.inv(first.pose) @ solid.pose)
        else:
            _add_joint(root, "world", solid.name, "floating" if free else "fixed", solid.pose)

    if free:
        root.append(Comment(" For a reader that welds floating joints, as PyBullet does, load these files instead. "))
        for name, content in _bodies(scene, camera_to_world, margin, assets).items():
            stem = "_".join(name.split("_")[:2])  # without the user's name, which need not suit a file
            path = f"{PACKAGE}/{stem}.{_digest(content)}.urdf"
            assets[path] = content
            SubElement(root, "body_file", name=name, filename=path)
    if assets:
        for name in PACKAGE_FILES:
            assets[f"{PACKAGE}/{name}"] = (files(__package__) / "ros_package" / name).read_bytes()
    return xml_bytes(root), assets


def _bodies(scene: Scene, camera_to_world: Pose, margin: float, assets: Assets) -> dict[str, bytes]:
    """Return a URDF for the ground, each wall and each object. Each has the world's frame, so it loads in its place."""
    bodies = {}
    collision_filter = SOLID if margin else {}
    for fixture in _fixtures(scene, camera_to_world):
        root = _robot(fixture.name)
        link = SubElement(root, "link", name="world")  # a root of this name stays fixed
        _add_shapes(link, fixture, fixture.pose, collision_filter)
        _add_friction(link, rolling=0)
        bodies[fixture.name] = xml_bytes(root)

    for name, parts in objects_of(scene).items():
        root = _robot(name)
        link = SubElement(root, "link", name=name)
        solids = []
        for part in parts:
            volume = scene.volumes[part.volume]
            geometries = _geometries(free_primitive_of(volume, part), volume, part, 0, assets)
            solids.append(_solid(volume, part, camera_to_world, geometries))
        placed = [solid.mesh.copy().apply_transform(solid.pose) for solid in solids]
        _add_inertial(link, sum(placed[1:], start=placed[0]))
        for solid in solids:
            _add_shapes(link, solid, solid.pose, collision_filter)
        _add_friction(link, rolling=ROLLING_FRICTION)
        # Free bodies touch, so grown ones would start inside each other. Their margin is a link of its own.
        if margin:
            margin_link = _add_massless_link(root, f"margin_{name}")
            _add_joint(root, name, f"margin_{name}", "fixed", np.eye(4))
            for part, solid in zip(parts, solids, strict=True):
                for geometry in _enclosing(scene.volumes[part.volume], part, margin, assets):
                    _add_geometry(SubElement(margin_link, "collision", MARGIN), geometry, solid.pose)
        bodies[name] = xml_bytes(root)
    return bodies


def _solid(volume: Volume, part: Part, camera_to_world: Pose, geometries: list[Geometry]) -> Solid:
    mesh = trimesh.Trimesh(*mesh_of(volume, part), process=False)
    return Solid(name_of(part), pose_of(part, camera_to_world), mesh, geometries, material_of(part))


def _fixtures(scene: Scene, camera_to_world: Pose) -> list[Solid]:
    """Return the ground and the walls as slabs, since URDF has no plane."""

    def slab(name: str, pose: Pose, size: ArrayLike, material: Material) -> Solid:
        box = trimesh.creation.box(size)
        return Solid(name, camera_to_world @ pose, box, [Geometry("box", {"size": numbers(box.extents)})], material)

    walls = [slab(name, pose, size, WALL_MATERIAL) for name, (pose, size) in wall_slabs(scene).items()]
    if not scene.ground:
        return walls
    pose, reach = ground_patch(scene)
    sunk = trimesh.transformations.translation_matrix([0, 0, -GROUND_DEPTH / 2])
    return [slab("ground", pose @ sunk, (2 * reach, 2 * reach, GROUND_DEPTH), GROUND_MATERIAL), *walls]


def _enclosing(volume: Volume, part: Part, margin: float, assets: Assets) -> list[Geometry]:
    """Return geometries that hold the part with a margin all round."""
    primitive = primitive_of(volume, part, margin)
    if primitive and primitive.kind == "ellipsoid" and is_ball(part):
        primitive = Primitive("sphere", np.full(3, part.size.max() / 2 + margin))
    return _geometries(primitive, volume, part, margin, assets)


def _geometries(
    primitive: Primitive | None, volume: Volume, part: Part, margin: float, assets: Assets
) -> list[Geometry]:
    """Return the primitive if URDF has its kind, and else the part's convex pieces, which join the `assets`."""
    if primitive is None or primitive.kind == "ellipsoid":
        return [_mesh(piece, assets) for piece in convex_pieces(volume, part, margin)]
    if primitive.kind == "box":
        return [Geometry("box", {"size": numbers(2 * primitive.half)})]
    attributes = {"radius": numbers(primitive.half[:1])}
    if primitive.kind == "cylinder":
        attributes["length"] = numbers(2 * primitive.half[2:])
    return [Geometry(primitive.kind, attributes)]


def _mesh(piece: trimesh.Trimesh, assets: Assets) -> Geometry:
    content = export_stl(piece)
    path = f"{MESHES}/{_digest(content)}.stl"
    # ROS and PyBullet look in the package. yourdfpy and MuJoCo take the URDF's own folder for it.
    assets[f"{PACKAGE}/{path}"] = content
    assets[path] = content
    return Geometry("mesh", {"filename": f"package://{PACKAGE}/{path}"})


def _digest(content: bytes) -> str:
    """An asset is named after its content, so that no export changes the files of another."""
    return hashlib.sha256(content).hexdigest()[:16]


def _robot(name: str) -> Element:
    root = Element("robot", name=name)
    # MuJoCo knows no packages, so it is told to look in the folder.
    SubElement(SubElement(root, "mujoco"), "compiler", meshdir=MESHES, strippath="true")
    return root


def _add_link(root: Element, solid: Solid) -> None:
    link = SubElement(root, "link", name=solid.name)
    _add_inertial(link, solid.mesh)  # Gazebo drops a link that has none
    _add_shapes(link, solid, np.eye(4), {})


def _add_massless_link(root: Element, name: str) -> Element:
    link = SubElement(root, "link", name=name)
    inertial = SubElement(link, "inertial")  # without one, PyBullet would give the link a kilogram
    SubElement(inertial, "mass", value="0")
    SubElement(inertial, "inertia", ixx="0", ixy="0", ixz="0", iyy="0", iyz="0", izz="0")
    return link


def _add_inertial(link: Element, mesh: trimesh.Trimesh) -> None:
    mesh.density = DENSITY
    moments = {}
    for row, column in zip(*np.triu_indices(3), strict=True):
        moments[f"i{'xyz'[row]}{'xyz'[column]}"] = numbers([mesh.moment_inertia[row, column]])
    inertial = SubElement(link, "inertial")
    SubElement(inertial, "origin", xyz=numbers(mesh.center_mass), rpy="0 0 0")
    SubElement(inertial, "mass", value=numbers([mesh.mass]))
    SubElement(inertial, "inertia", moments)


def _add_shapes(link: Element, solid: Solid, pose: Pose, collision_filter: dict[str, str]) -> None:
    """Make a solid seen and felt at `pose` in the link's frame."""
    for geometry in solid.geometries:
        visual = SubElement(link, "visual")
        _add_geometry(visual, geometry, pose)
        material = SubElement(visual, "material", name=solid.material.name)
        SubElement(material, "color", rgba=rgba(solid.material.colour))
        _add_geometry(SubElement(link, "collision", collision_filter), geometry, pose)


def _add_geometry(parent: Element, geometry: Geometry, pose: Pose) -> None:
    _add_origin(parent, pose)
    SubElement(SubElement(parent, "geometry"), geometry.tag, geometry.attributes)


def _add_friction(link: Element, rolling: float) -> None:
    """Give a link, in PyBullet's terms, the friction that it has in MJCF. It adds up a pair's rolling friction."""
    contact = SubElement(link, "contact")
    SubElement(contact, "lateral_friction", value="1")
    SubElement(contact, "rolling_friction", value=numbers([rolling]))
    SubElement(contact, "spinning_friction", value=numbers([rolling]))


def _add_joint(root: Element, parent: str, child: str, kind: str, pose: Pose) -> None:
    joint = SubElement(root, "joint", name=f"{child}_joint", type=kind)
    SubElement(joint, "parent", link=parent)
    SubElement(joint, "child", link=child)
    _add_origin(joint, pose)


def _add_origin(parent: Element, pose: Pose) -> None:
    with warnings.catch_warnings(action="ignore"):  # in gimbal lock, any of the equal angles will do
        angles = Rotation.from_matrix(pose[:3, :3]).as_euler("xyz")
    SubElement(parent, "origin", xyz=numbers(pose[:3, 3]), rpy=numbers(angles))
