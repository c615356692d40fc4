"""Scoring the 3-D shape of a whole object against its true surface. docs/experiments.md states the rules."""

from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch
import trimesh
from jaxtyping import Bool, Float
from scipy import ndimage
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from volparts.common.errors import VolpartsError
from volparts.data.synthetic import RenderedScene
from volparts.data.synthetic.objects import carried
from volparts.geometry import Primitives
from volparts.geometry.mesh import Mesh
from volparts.parts import Part
from volparts.scene import Scene
from volparts.vocabulary import Volume

Cloud = Float[np.ndarray, "n 3"]
POINTS = 3000
REACHES = {"f_score@5": 0.05, "f_score@2.5": 0.025}  # as shares of the diagonal of the truth's smallest box
TOUCHING = 0.03  # in the same unit
SLACK = 0.02  # of the diagonal of the mask's box, by which the mask is widened
SMALLEST = 0.01  # the share of a rendered picture that its largest object must cover to be scored
MEANS = (*REACHES, "blank", "disconnected", "parts_per_object")


class TrueShape(NamedTuple):
    """Of one object."""

    points: Cloud  # on its outer surface, in the camera's frame
    mask: Bool[np.ndarray, "h w"]


def read_surface(path: Path) -> Cloud:
    try:
        table = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise VolpartsError(f"{path} is not a NumPy .npy file: {error}") from error
    is_table = isinstance(table, np.ndarray) and table.ndim == 2 and table.dtype.kind in "fiu"
    if not is_table or len(table) < 4 or table.shape[1] < 3 or not np.isfinite(table).all() or table[:, 2].min() <= 0:
        raise VolpartsError(f"{path} must hold a row of x, y and z for each of 4 or more points before the camera")
    return table[:, :3].astype(float)


def largest_object(scene: RenderedScene) -> TrueShape | None:
    """Return the solid thing that covers the most of a rendered picture."""
    areas = np.bincount(scene.solids.objects.ravel(), minlength=2)[1:]
    if areas.max() < SMALLEST * scene.solids.objects.size:
        return None
    thing = scene.objects[areas.argmax()]
    rotation = thing.solid.rotation
    translation = thing.solid.translation
    meshes = [body.mesh._replace(vertices=body.mesh.vertices @ rotation.T + translation) for body in thing.bodies]
    solids = [(part.volume, carried(part.solid, thing.solid)) for part in thing.parts]
    return TrueShape(_outer_points(meshes, solids), scene.solids.objects == areas.argmax() + 1)


def shape_errors(truth: TrueShape, scene: Scene) -> dict[str, float]:
    """Compare a scene's parts with an object's true surface.

    The parts on the object are scaled about the camera by the one factor that fits best, and never turned.
    """
    parts = _parts_on(truth.mask, scene)
    if not parts:
        return dict.fromkeys(MEANS, 0.0) | {"blank": 1.0}
    solids = [(scene.volumes[part.volume], part.solid) for part in parts]
    meshes = [volume.mesh._replace(vertices=solid.place(volume.mesh.vertices)) for volume, solid in solids]
    found = _outer_points(meshes, solids)
    diagonal = float(np.linalg.norm(trimesh.bounds.oriented_bounds(truth.points)[1]))
    found_tree = KDTree(found)
    true_tree = KDTree(truth.points)

    def f_scores(scale: float, step: int = 1) -> list[float]:
        reach = max(REACHES.values()) * diagonal
        there = true_tree.query(scale * found[::step], distance_upper_bound=reach)[0]
        back = scale * found_tree.query(truth.points[::step] / scale, distance_upper_bound=reach / scale)[0]
        shares = [(np.mean(there < share * diagonal), np.mean(back < share * diagonal)) for share in REACHES.values()]
        return [2 * precision * recall / max(precision + recall, 1e-9) for precision, recall in shares]

    near, far = (np.log(np.linalg.norm(cloud, axis=1)) for cloud in (found, truth.points))
    step = 0.02 * diagonal / np.exp(far.mean())
    rough = np.exp(np.arange(far.min() - near.max(), far.max() - near.min() + step, step))
    scale = max(rough, key=lambda scale: sum(f_scores(scale, step=12)))
    scale = max(scale * np.exp(np.linspace(-step, step, 9)), key=lambda scale: sum(f_scores(scale, step=3)))
    return dict(zip(REACHES, f_scores(scale), strict=True)) | {
        "blank": 0.0,
        "disconnected": float(_count_groups(meshes, solids, TOUCHING * diagonal / scale) > 1),
        "parts_per_object": float(len(parts)),
    }


def _parts_on(mask: Bool[np.ndarray, "h w"], scene: Scene) -> list[Part]:
    """Find those with over half of their projection in the mask."""
    rows, columns = mask.nonzero()
    wide = ndimage.distance_transform_edt(~mask) <= SLACK * np.hypot(np.ptp(rows), np.ptp(columns))
    parts = []
    for part in scene.parts:
        mesh = scene.volumes[part.volume].mesh
        corners = scene.camera.project(part.solid.place(mesh.vertices))[mesh.triangles].clamp(-1e4, 1e4)
        drawn = np.zeros(mask.shape, np.uint8)
        for triangle in corners.round().int().numpy():
            cv2.fillConvexPoly(drawn, triangle, (1,))
        if drawn[wide].sum() > drawn.sum() / 2:
            parts.append(part)
    return parts


def _sampled(mesh: Mesh, count: int) -> Cloud:
    return trimesh.sample.sample_surface(_as_trimesh(mesh), count, seed=0)[0]


def _as_trimesh(mesh: Mesh) -> trimesh.Trimesh:
    return trimesh.Trimesh(mesh.vertices.numpy(), mesh.triangles.numpy(), process=False)


def _inside(volume: Volume, solid: Primitives, points: Cloud) -> Bool[np.ndarray, " n"]:
    return volume.gauge(solid.unplace(torch.from_numpy(points).float())).numpy() < 1


def _outer_points(meshes: list[Mesh], solids: list[tuple[Volume, Primitives]]) -> Cloud:
    """Sample points, evenly by area, that no other mesh's solid holds. The first meshes are those of the `solids`."""
    whole = cast(trimesh.Trimesh, trimesh.util.concatenate([_as_trimesh(mesh) for mesh in meshes]))
    points, triangle = trimesh.sample.sample_surface(whole, 3 * POINTS, seed=0)[:2]
    owner = np.repeat(range(len(meshes)), [len(mesh.triangles) for mesh in meshes])[triangle]
    just_outside = points + 1e-4 * whole.scale * whole.face_normals[triangle]
    covered = np.zeros(len(points), bool)
    for number, (volume, solid) in enumerate(solids):
        covered |= _inside(volume, solid, just_outside) & (owner != number)
    return points[~covered][:POINTS]


def _count_groups(meshes: list[Mesh], solids: list[tuple[Volume, Primitives]], gap: float) -> int:
    """Count the sets of parts that hang together across gaps of this width."""
    clouds = [_sampled(mesh, POINTS) for mesh in meshes]
    touching = [
        [
            _inside(volume, solid, other).any() or np.isfinite(tree.query(other, distance_upper_bound=gap)[0]).any()
            for other in clouds
        ]
        for (volume, solid), tree in zip(solids, map(KDTree, clouds), strict=True)
    ]
    return int(connected_components(np.array(touching), directed=False)[0])
