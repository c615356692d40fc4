"""Real-looking objects built round abstract volumes, and the props that are no volume at all."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, SupportsFloat

import numpy as np
import torch
from jaxtyping import Float
from numpy.random import Generator
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation
from torch import Tensor

from volparts.data.synthetic.materials import Material, object_material
from volparts.data.synthetic.textures import colour, noise
from volparts.geometry import Primitives
from volparts.geometry.mesh import Mesh, sweep
from volparts.vocabulary import Volume, parse_vocabulary

ROD, BLOCK, BALL = parse_vocabulary(
    {
        "rod": {"section": "circle", "size": dict.fromkeys("xyz", 1)},
        "block": {"section": "square", "size": dict.fromkeys("xyz", 1)},
        "ball": {"section": "circle", "profile": "round", "size": dict.fromkeys("xyz", 1)},
    }
).values()


@dataclass
class Body:
    """A painted mesh in its object's frame. `unit` holds the points that the paint follows."""

    mesh: Mesh
    unit: Float[Tensor, "v 3"]
    material: Material


class AbstractPart(NamedTuple):
    """In its object's frame."""

    volume: Volume
    solid: Primitives
    proxy: Mesh  # closed, and without details


@dataclass
class SceneObject:
    """What the camera sees of one physical thing, and its abstraction. A prop has no parts."""

    bodies: list[Body]
    solid: Primitives  # its pose
    parts: list[AbstractPart] = field(default_factory=list)
    hides: bool = field(default=True, kw_only=True)  # floors and walls never cover a part
    is_solid: bool = field(default=True, kw_only=True)  # floors, walls, cloth and cables are not
    # The opposite corners of the free space on each of its tops and shelves.
    ledges: list[tuple[Tensor, Tensor]] = field(default_factory=list, kw_only=True)

    @property
    def volume(self) -> Volume | None:
        """The volume of an object that is one part."""
        return self.parts[0].volume if len(self.parts) == 1 else None

    def points(self) -> Float[Tensor, "n 3"]:
        """The parts' bodies come first. Handles and the like do not count."""
        vertices = torch.cat([body.mesh.vertices for body in self.bodies[: len(self.parts) or 1]])
        return vertices @ self.solid.rotation.T + self.solid.translation

    def move(self, rotation: Float[Tensor, "3 3"], shift: Float[Tensor, " 3"]) -> None:
        pose = self.solid
        self.solid = pose._replace(rotation=rotation @ pose.rotation, translation=rotation @ pose.translation + shift)


def vector(*values: SupportsFloat) -> Tensor:
    return torch.tensor([float(value) for value in values])


def turn(x: float, y: float, z: float) -> Float[Tensor, "3 3"]:
    """Return the rotation about x, then y, then z."""
    return torch.from_numpy(Rotation.from_euler("xyz", [x, y, z]).as_matrix()).float()


def solid(size: Tensor, at: Tensor | None = None, rotation: Tensor | None = None, bend: float = 0.0) -> Primitives:
    rotation = torch.eye(3) if rotation is None else rotation
    at = torch.zeros(3) if at is None else at
    return Primitives(size, torch.tensor(0.0), torch.tensor(float(bend)), rotation, at)


def make_part(rng: Generator, volume: Volume, diameter: float, exact: bool = False) -> SceneObject:
    """Make an object of this volume.

    Unless `exact`, it has worn edges and may be lumpy, hollow or fitted with extras.
    """
    fractions = rng.random(5)
    if rng.random() < (0.55 if volume.rounded else 0.3):  # balls and cubes are commoner than chance makes them
        fractions[:3] = 0.5 + (fractions[:3] - 0.5) * rng.random() ** 2
    shape = volume.shapes(vector(*fractions))
    shape = shape._replace(size=shape.size * diameter)
    lathed = volume.polygon is None
    material = object_material(rng, shape.size.numpy(), lathed, volume.rounded)
    hollow = volume.straight and not volume.bend[1] and rng.random() < (0.45 if lathed else 0.05)
    hollow &= bool(0.2 < shape.size[2] / shape.size[0] < 5)
    body, part = realise(rng, volume, shape, material, exact, hollow)
    return SceneObject([body, *([] if exact else attachments(rng, volume, shape, material, hollow))], shape, [part])


def realise(
    rng: Generator,
    volume: Volume,
    pose: Primitives,
    material: Material,
    exact: bool,
    hollow: bool = False,
    moulding: Float[np.ndarray, "knots 3"] | None = None,
) -> tuple[Body, AbstractPart]:
    """Make a real-looking body for a primitive, and its abstraction.

    From end to end, `moulding` scales the section in x and in y, and shifts it in x.
    """
    proxy = volume.tessellate(36, 17 if volume.rounded or volume.bend[1] else 7 if moulding is None else 12)
    mesh = proxy if exact else _worn(rng, volume, pose.size, hollow)
    lumps = int(rng.integers(2**31))

    def placed(unit: Mesh) -> Mesh:
        points = unit.vertices if exact else _roughen(lumps, volume, unit.vertices)
        if moulding is not None and not exact:
            spline = CubicSpline(np.linspace(-1, 1, len(moulding)), moulding, bc_type="natural")
            x, y, z = points.T
            width, depth, shift = torch.from_numpy(spline(points[:, 2])).float().T
            points = torch.stack([x * width + shift, y * depth, z], 1)
        return unit._replace(vertices=pose.place(points))

    return Body(placed(mesh), mesh.vertices, material), AbstractPart(volume, pose, placed(proxy))


def _worn(rng: Generator, volume: Volume, size: Float[Tensor, " 3"], hollow: bool) -> Mesh:
    """Make the unit volume with rounded edges, rims, ribs and perhaps an opening."""
    if volume.outline is not None:
        return sweep(volume.section(36), volume.profile(21))
    if volume.rounded:
        ribbed = volume.bend[1] > 0 and rng.random() < 0.4
        return sweep(volume.section(int(rng.integers(5, 8)) if ribbed else 36), volume.profile(21))
    wear = float(size.min()) * float(np.exp(rng.uniform(-4.2, -1.2)))
    inset = 2 * wear / float(size[:2].mean())
    drop = 2 * wear / float(size[2])
    wall = np.stack([np.ones(12), np.linspace(drop - 1, 1 - drop, 12)], -1)
    if volume.polygon is None and rng.random() < 0.3:  # a lid, a foot or hoops
        wall[rng.choice([0, 1, 10, 11, int(rng.integers(12))], 2), 0] += rng.uniform(0.01, 0.06)
    foot = [(0, -1), (0.5, -1), (1 - inset, -1), (1 - 0.3 * inset, 0.3 * drop - 1)]
    head = [(radius, -z) for radius, z in foot[::-1]]
    if hollow or (volume.polygon is None and rng.random() < 0.4):  # an opening, or a can's sunken end
        inner = rng.uniform(0.82, 0.96)
        depth = rng.uniform(0.3, 1.85) if hollow else rng.uniform(0.02, 0.1) * float(size[0] / size[2])
        lining = [(inner, z) for z in np.linspace(0.995, 1 - depth, 5)]
        head = [(1, 0.995), (0.99, 1), (inner + 0.01, 1), *lining, (inner - 0.02, 1 - depth), (0, 1 - depth)]
    profile = torch.tensor(np.concatenate([foot, wall, head]), dtype=torch.float32)
    if hollow and volume.taper[1] > 0 and rng.random() < 0.75:  # cups open at the wide end
        profile = profile.flip(0) * vector(1, -1)
    if volume.polygon is None:
        return sweep(volume.section(36), profile)
    corners = volume.polygon
    step = corners.roll(-1, 0) - corners
    cut = (2 * wear * rng.uniform(1, 1.6) / (step * size[:2]).norm(dim=1, keepdim=True)).clamp_max(0.3)
    start = corners + cut * step
    end = corners + (1 - cut) * step
    bevel = (end + start.roll(-1, 0) + 2 * corners.roll(-1, 0)) / 4
    return sweep(
        torch.stack([start, start.lerp(end, 0.33), start.lerp(end, 0.67), end, bevel], 1).flatten(0, 1), profile
    )


def _roughen(seed: int, volume: Volume, unit: Float[Tensor, "v 3"]) -> Float[Tensor, "v 3"]:
    """Compute smooth departures from the ideal shape, the same for an object and its proxy mesh."""
    rng = np.random.default_rng(seed)
    if rng.random() < 0.45:
        return unit
    across = unit[:, :2]
    z = unit[:, 2:]
    if volume.rounded:
        spread = across.norm(dim=1, keepdim=True).clamp_min(1e-3)
        blunt = rng.uniform(0, 0.6 if volume.bend[1] else 0.25)
        across = across * spread**-blunt * (1 + rng.uniform(-0.15, 0.15) * z)
        z = z * (1 - (not volume.bend[1]) * rng.uniform(0, 0.25) * (-((spread / 0.35) ** 2)).exp())  # a fruit's dimple
    elif volume.polygon is None:
        bulge = rng.uniform(-0.05, 0.3 if rng.random() < 0.35 else 0.06)
        across = across * (1 + bulge * (0.4 - z**2))
    else:
        across = (
            across * (1 + rng.uniform(0, 0.07) * (0.5 - z**2)) * (1 + rng.uniform(0, 0.1) * (0.5 - across.flip(1) ** 2))
        )
    waves = (unit @ vector(*rng.normal(0, 1.6, 9)).view(3, 3) + vector(*rng.uniform(0, 6, 3))).sin()
    return torch.cat([across, z], 1) + waves * rng.uniform(0, 0.06 if volume.rounded else 0.02)


def attachments(rng: Generator, volume: Volume, shape: Primitives, material: Material, hollow: bool) -> list[Body]:
    """Make handles, stalks and knobs, which the abstraction leaves out."""
    width, _, height = shape.size.tolist()
    plain = replace(material, scheme="plain", base=material.base if rng.random() < 0.65 else colour(rng))
    extras: list[tuple[Volume, Primitives]] = []
    if not volume.straight or volume.bend[1]:
        for end in (1, -1)[: rng.choice([0, 0, 1, 2])]:
            tip, inside = shape.deform(vector(0, 0, end, 0, 0, 0.9 * end).view(2, 3))
            axis = torch.atan2((tip - inside)[0], (tip - inside)[2]).item()
            thickness = width * (rng.uniform(0.2, 0.35) if volume.bend[1] else rng.uniform(0.03, 0.1))
            size = vector(thickness, thickness, height * rng.uniform(0.05, 0.3))
            extras.append((ROD, solid(size, tip, turn(0, axis + rng.normal(0, 0.25), 0))))
    elif volume.polygon is None and 0.5 < height / width < 2.7 and rng.random() < (0.65 if hollow else 0.1):
        for side in (0, np.pi)[: 1 + (rng.random() < 0.1)]:
            reach = min(height * rng.uniform(0.22, 0.4), 0.45 * width)
            arc = rng.uniform(3.0, 4.2)
            thickness = width * rng.uniform(0.07, 0.16)
            wall = width / 2 * (1 - float(shape.taper) / 2)
            at = turn(0, 0, side) @ vector(wall + reach * (1 - np.cos(arc / 2)) * 0.9, 0, height * rng.normal(0, 0.04))
            size = vector(thickness, thickness * rng.uniform(1, 2), reach * arc)
            extras.append((ROD, solid(size, at, turn(0, -float(shape.taper) * width / height / 2, side + np.pi), arc)))
    elif volume.polygon is None and not hollow and rng.random() < 0.12:
        knob = width * (1 - float(shape.taper)) * rng.uniform(0.08, 0.25)
        extras.append((ROD, solid(vector(knob, knob, knob * rng.uniform(0.5, 2)), vector(0, 0, height / 2))))
    elif volume.polygon is not None and rng.random() < 0.4:
        for _ in range(rng.integers(1, 7)):
            axis = int(rng.integers(3))
            unit = rng.uniform(-0.65, 0.65, 3)
            unit[axis] = rng.choice([-1, 1])
            knob = float(shape.size.min()) * rng.uniform(0.12, 0.7)
            size = vector(knob, knob, knob * rng.uniform(0.1, 0.8))
            rotation = turn(np.pi / 2 * (axis == 1), np.pi / 2 * (axis == 0), 0)
            extras.append(
                (ROD if rng.random() < 0.7 else BLOCK, solid(size, shape.deform(vector(*unit)[None])[0], rotation))
            )
    return [simple_body(kind, carried(pose, shape), plain) for kind, pose in extras]


def carried(pose: Primitives, by: Primitives) -> Primitives:
    """Place a pose that is given in the frame of another."""
    return pose._replace(
        rotation=by.rotation @ pose.rotation, translation=by.rotation @ pose.translation + by.translation
    )


def simple_body(volume: Volume, pose: Primitives, material: Material) -> Body:
    mesh = volume.tessellate(12, 12 if pose.bend else 2)
    return Body(mesh._replace(vertices=pose.place(mesh.vertices)), mesh.vertices, material)


def make_sheet(
    size: Float[Tensor, " 3"], material: Material, relief: Float[np.ndarray, "n n"] | None = None, hides: bool = False
) -> SceneObject:
    """Make a rectangle in the xy plane, raised by `relief`."""
    heights = torch.zeros(21, 21) if relief is None else torch.from_numpy(relief).float()
    side = len(heights)
    y, x = torch.meshgrid(2 * [torch.linspace(-1, 1, side)], indexing="ij")
    unit = torch.stack([x, y, heights], -1).flatten(0, 1)
    first = torch.arange(side * side).view(side, side)[:-1, :-1].reshape(-1, 1)
    triangles = torch.cat([first + torch.tensor([0, 1, side + 1]), first + torch.tensor([0, side + 1, side])])
    mesh = Mesh(unit * size / 2, triangles, torch.zeros(len(triangles), dtype=torch.long))
    return SceneObject([Body(mesh, unit, material)], solid(size), hides=hides, is_solid=False)


def make_saucer(rng: Generator, width: float) -> SceneObject:
    """Make a shallow dish, centred on the origin."""
    rise = rng.uniform(0.01, 0.1)
    profile = [
        (0, 0),
        (0.45, 0),
        (0.8, rise / 2),
        (1, rise),
        (0.99, rise + 0.02),
        (0.8, rise / 2 + 0.02),
        (0.45, 0.01),
        (0, 0.01),
    ]
    mesh = sweep(ROD.section(36), torch.tensor(profile).float())
    material = object_material(rng, np.ones(3), False, False)
    return SceneObject(
        [Body(mesh._replace(vertices=mesh.vertices * width / 2), mesh.vertices, material)], solid(torch.ones(3))
    )


def make_prop(rng: Generator, diameter: float) -> SceneObject:
    """Make a cable, a tangle of wires, a saddle, a dish, a crumpled sheet, folded cloth or a figurine."""
    material = object_material(rng, np.ones(3), False, False)
    kind = rng.integers(8)
    if kind > 5:
        return _figurine(rng, diameter, material)
    if kind < 2:
        bodies = []
        for _ in range(1 if kind == 0 else rng.integers(3, 9)):
            thickness = diameter * rng.uniform(0.008, 0.035)
            size = vector(thickness, thickness, diameter * rng.uniform(0.8, 1.6))
            pose = solid(
                size, vector(*rng.normal(0, 0.12 * diameter, 3)), turn(*rng.uniform(0, 6.3, 3)), rng.uniform(2, 5)
            )
            bodies.append(simple_body(ROD, pose, material))
        return SceneObject(bodies, solid(torch.ones(3) * diameter), is_solid=False)
    y, x = np.mgrid[-1:1:28j, -1:1:28j]
    folds = np.sin(rng.uniform(4, 11) * (x + 0.12 * noise(rng, 28, 0.3))) * (0.3 + 0.1 * noise(rng, 28, 0.3))
    relief = [x**2 - y**2, x**2 + rng.integers(2) * y**2, noise(rng, 28, 0.7) / 2, folds][kind - 2]
    size = diameter * vector(*rng.uniform(0.5, 0.9, 2), rng.uniform(0.15, 0.5))
    return make_sheet(size, replace(material, scheme="sheet", extent=np.full(3, 0.3)), relief, hides=True)


def _figurine(rng: Generator, diameter: float, material: Material) -> SceneObject:
    """Make a free form, with limbs, hollows and the saddles between them."""
    ball = BALL.tessellate(56, 41)
    directions = torch.nn.functional.normalize(vector(*rng.normal(0, 1, 3 * 22)).view(-1, 3), dim=1)
    heights = vector(*rng.uniform(0.4, 1.3, 7), *rng.uniform(-0.45, 0.4, 15))
    bumps = (vector(*rng.uniform(7, 35, 22)) * (ball.vertices @ directions.T - 1)).exp()
    vertices = ball.vertices * (1 + bumps @ heights).clamp_min(0.3)[:, None] * vector(*rng.uniform(0.6, 1, 3))
    mesh = ball._replace(vertices=vertices * diameter / (2 * vertices.norm(dim=1).max()))
    return SceneObject([Body(mesh, ball.vertices, material)], solid(torch.ones(3) * diameter))
