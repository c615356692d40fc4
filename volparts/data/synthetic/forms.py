"""Free forms that are no volume, and hold the pits, valleys and saddles that volumes lack."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from jaxtyping import Float
from numpy.random import Generator
from scipy import ndimage
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

from volparts.data.synthetic.materials import Finish, object_material, sheet_material
from volparts.data.synthetic.objects import BALL, ROD, Body, SceneObject, make_sheet, solid, vector
from volparts.data.synthetic.textures import noise
from volparts.geometry.mesh import Mesh, sweep

CELLS = 36  # along each side of the cube in which a form is carved
GRID = np.stack(np.meshgrid(*3 * [np.linspace(-1, 1, CELLS, dtype=np.float32)], indexing="ij"), -1)
Field = Float[np.ndarray, "x y z"]  # about the distance to a surface, negative inside


def make_vessel(rng: Generator, diameter: float) -> SceneObject:
    """Make a bowl, a pot, a vase or a bottle."""
    along = np.linspace(0, 1, 18)
    kind = rng.integers(4)
    if kind == 0:
        foot = rng.uniform(0.05, 0.6)
        angle = along * rng.uniform(0.9, 1.7)
        radii = foot + (1 - foot) * np.sin(angle)
        heights = (1 - np.cos(angle)) * rng.uniform(0.5, 1.4)
    elif kind == 1:
        radii = 1 - rng.uniform(0, 0.45) * (1 - along)
        heights = along * rng.uniform(0.6, 2.8)
        radii += rng.uniform(-0.1, 0.15) * (along > 0.8)
    else:
        knots = rng.uniform(0.25, 1, rng.integers(3, 6))
        radii = ndimage.gaussian_filter1d(PchipInterpolator(np.linspace(0, 1, len(knots)), knots)(along), 0.8)
        heights = along * rng.uniform(1.2, 3.5)
    wall = np.stack([radii, heights], 1)
    lining = (
        (wall * (rng.uniform(0.85, 0.96), 0.96) + (0, 0.04 * heights[-1]))[::-1]
        if kind < 3
        else wall[-1:] * (0.8, 1.03)
    )
    profile = np.concatenate([[(0, 0), wall[0] * 0.9], wall, lining, [lining[-1] * (0.9, 1), lining[-1] * (0, 1)]])
    return _painted(rng, sweep(ROD.section(36), torch.tensor(profile).float()), diameter, wrapped=True)


def make_figure(rng: Generator, diameter: float) -> SceneObject:
    """Make a toy or a statue: lobes and limbs that run into one another, perhaps hollowed or draped."""
    points = _warped(rng, rng.uniform(0, 0.08))
    softness = rng.uniform(0.01, 0.07)
    joints = [np.array([0, 0, -0.2])]
    lobes = [_lobe(rng, points, joints[0], rng.uniform(0.3, 0.55))]
    for _ in range(rng.integers(2, 10)):
        start = joints[rng.integers(len(joints)) * (rng.random() < 0.5)]
        joints.append((start + rng.normal(0, 0.38, 3)).clip(-0.62, 0.62))
        if rng.random() < 0.5:
            lobes.append(_lobe(rng, points, joints[-1], rng.uniform(0.15, 0.34)))
        lobes.append(_limb(points, start, joints[-1], rng.uniform(0.08, 0.22)))
    field = _merged(lobes, softness)
    for _ in range(rng.choice([0, 0, 1, 3])):
        field = -_merged([-field, _lobe(rng, points, rng.normal(0, 0.45, 3), rng.uniform(0.2, 0.4))], softness)
    if rng.random() < 0.4:
        pleats = np.sin(_warped(rng, 0.15) @ rng.normal(0, rng.uniform(4, 9), 3))
        field += rng.uniform(0.01, 0.05) * pleats
    return _painted(rng, _carved(field), diameter)


def make_stone(rng: Generator, diameter: float) -> SceneObject:
    """Make facets with worn edges; when they are soft enough, a cushion or a loaf."""
    points = _warped(rng, rng.uniform(0, 0.12))
    axes = np.concatenate([np.eye(3), -np.eye(3), Rotation.random(rng.integers(1, 9), rng=rng).apply([0, 0, 1])])
    planes = [rng.uniform(0.35, 0.8) - points @ axis.astype(np.float32) for axis in axes]
    return _painted(rng, _carved(-_merged(planes, 0.015 + 0.13 * rng.random() ** 2)), diameter)


def make_bush(rng: Generator, diameter: float) -> SceneObject:
    """Make a plant, a bag or a heap of clothes: a ragged lump."""
    ball = BALL.tessellate(28, 19)
    waves = (
        ball.vertices @ vector(*rng.normal(0, rng.uniform(2, 7), 24)).view(3, 8) + vector(*rng.uniform(0, 6, 8))
    ).sin()
    radii = (1 + rng.uniform(0.05, 0.16) * waves.sum(1, keepdim=True)).clamp_min(0.2)
    return _painted(rng, ball._replace(vertices=ball.vertices * radii * vector(1, *rng.uniform(0.4, 1.3, 2))), diameter)


def make_ring(rng: Generator, diameter: float) -> SceneObject:
    x, y, z = np.moveaxis(_warped(rng, rng.uniform(0, 0.06)), -1, 0)
    thickness = rng.uniform(0.14, 0.36)
    field = np.hypot(np.hypot(x, y) - (0.85 - thickness), z / rng.uniform(0.8, 1.8)) - thickness
    return _painted(rng, _carved(field), diameter)


def make_cloth(rng: Generator, diameter: float) -> SceneObject:
    """Make hanging folds, loose heaps, or a page that bends one way."""
    side = 64
    kind = rng.integers(4)
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    relief = np.zeros_like(x)
    for _ in range(1 if kind == 0 else rng.integers(1, 4)):
        angle = rng.normal(0, 0.25 if kind == 1 else 2)
        frequency = rng.uniform(2, 7 if kind == 0 else 14)
        across = np.cos(angle) * x + np.sin(angle) * y + (kind > 0) * rng.uniform(0.02, 0.15) * noise(rng, side, 0.25)
        wave = np.sin(frequency * across + np.sin(0.43 * frequency * across + rng.uniform(0, 6)) + rng.uniform(0, 6))
        # Cloth sags between narrow crests, and a page bulges between narrow gutters.
        wave = np.hypot(wave, rng.uniform(0.25, 1)) * rng.choice([-2, -2, 2]) if rng.random() < 0.6 else wave
        height = 1 if kind == 0 else (0.7 + 0.4 * noise(rng, side, 0.3)).clip(0)
        relief += rng.uniform(0.25, 1) / frequency * height * wave
    relief += (kind == 3) * rng.uniform(0.03, 0.12) * noise(rng, side, 0.35)
    kinds = "pattern", "pattern", "mottled", "clutter", "print", "page"
    material = sheet_material(rng, rng.uniform(1, 4), *kinds, contrast=min(1.6 * rng.random(), 1))
    relief = cv2.GaussianBlur(relief, (0, 0), 0.6)
    return make_sheet(vector(1, 1, 1) * diameter, material, relief - relief.min(), hides=True)


def _warped(rng: Generator, strength: float) -> Float[np.ndarray, "x y z 3"]:
    waves = rng.normal(0, 2.5, (3, 3)).astype(np.float32)
    phases = rng.uniform(0, 6, 3).astype(np.float32)
    return GRID + np.float32(strength) * np.sin(GRID @ waves + phases)


def _lobe(rng: Generator, points: Float[np.ndarray, "x y z 3"], centre: np.ndarray, radius: float) -> Field:
    axes = Rotation.random(rng=rng).as_matrix() * rng.uniform(0.8, 1.35, 3)
    return _length((points - centre.astype(np.float32)) @ axes.astype(np.float32)) - radius


def _limb(points: Float[np.ndarray, "x y z 3"], start: np.ndarray, end: np.ndarray, radius: float) -> Field:
    offsets = points - start.astype(np.float32)
    axis = (end - start).astype(np.float32)
    return _length(offsets - (offsets @ axis / (axis @ axis + 1e-6)).clip(0, 1)[..., None] * axis) - radius


def _length(vectors: Float[np.ndarray, "x y z 3"]) -> Field:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def _merged(fields: list[Field], softness: float) -> Field:
    """Return their union, with fillets where they meet."""
    return -softness * (torch.from_numpy(np.stack(fields)) / -softness).logsumexp(0).numpy()


def _carved(field: Field) -> Mesh:
    closed = np.pad(ndimage.gaussian_filter(field, 0.6), 1, constant_values=0.1)
    vertices, triangles, _, _ = marching_cubes(closed, max(0, closed.min() + 0.1), allow_degenerate=False)
    corners = torch.from_numpy(triangles.copy()).long()
    return Mesh(torch.from_numpy(vertices.copy()), corners, torch.zeros(len(corners), dtype=torch.long))


def _painted(rng: Generator, mesh: Mesh, diameter: float, wrapped: bool = False) -> SceneObject:
    low, high = mesh.vertices.aminmax(dim=0)
    size = (high - low) * diameter / (high - low).max()
    unit = (2 * mesh.vertices - low - high) / (high - low)
    material = object_material(rng, size.numpy(), wrapped, rounded=False)
    if rng.random() < 0.4:  # glazed or moulded in one colour
        material = replace(material, scheme="plain", finish=Finish(rng.random() ** 2, rng.uniform(8, 150)))
    return SceneObject([Body(mesh._replace(vertices=unit * size / 2), unit, material)], solid(size))
