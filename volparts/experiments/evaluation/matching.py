"""The match rule, and the errors of a matched part."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from volparts.geometry import Camera, Primitives
from volparts.vocabulary import Volume, symmetry_of

SAME_BOX = 0.5  # a part is right if its volume is, and its projected box has this IoU with the true one
LEVELS = (SAME_BOX, 0.7)


def match(
    volumes: Sequence[str], boxes: Sequence[Tensor], truth: Sequence[tuple[Sequence[str], Tensor]], level: float
) -> dict[int, int]:
    """Pair true parts with found ones. In turn, each found part takes the free true part that it overlaps most."""
    pairs: dict[int, int] = {}
    for index, (volume, box) in enumerate(zip(volumes, boxes, strict=True)):
        free = {
            i: box_iou(box, true_box)
            for i, (accepted, true_box) in enumerate(truth)
            if i not in pairs and volume in accepted
        }
        if free and max(free.values()) >= level:
            pairs[max(free, key=free.__getitem__)] = index
    return pairs


def projected_box(volume: Volume, solid: Primitives, camera: Camera) -> Float[Tensor, "2 2"]:
    """Return the lowest and highest corner, within the picture."""
    pixels = camera.project(solid.place(volume.mesh.vertices)).clamp(torch.zeros(2), torch.tensor(camera.size))
    return torch.stack([pixels.amin(0), pixels.amax(0)])


def box_iou(a: Float[Tensor, "2 2"], b: Float[Tensor, "2 2"]) -> float:
    """torchvision has this too, but it pins torch's version, and does not import beside another build of torch."""
    shared = (torch.minimum(a[1], b[1]) - torch.maximum(a[0], b[0])).clamp_min(0).prod()
    return float(shared / ((a[1] - a[0]).prod() + (b[1] - b[0]).prod() - shared).clamp_min(1e-9))


def volume_iou(
    found_volume: Volume,
    found: Primitives,
    true_volume: Volume,
    true: Primitives,
    scale: Float[Tensor, ""] | None = None,
) -> float:
    """Measure the 3-D IoU, after scaling `found` about the camera, by default to the true distance."""
    found = found.scaled(true.translation.norm() / found.translation.norm() if scale is None else scale)
    extremes = torch.cat([found.place(found_volume.mesh.vertices), true.place(true_volume.mesh.vertices)])
    points = torch.lerp(extremes.amin(0), extremes.amax(0), torch.quasirandom.SobolEngine(3).draw(2**15))
    a = found_volume.gauge(found.unplace(points)) <= 1
    b = true_volume.gauge(true.unplace(points)) <= 1
    return float((a & b).sum() / (a | b).sum().clamp_min(1))


def has_axes(volume: Volume) -> bool:
    """Say whether a volume's rotation can be wrong. An ellipsoid may be a ball, and then any rotation is right."""
    return not (volume.rounded and volume.polygon is None and not volume.bend[1] and not volume.taper[1])


def pose_errors(found_volume: Volume, found: Primitives, true_volume: Volume, true: Primitives) -> dict[str, float]:
    """Measure the errors against the nearest of the poses that the true volume's symmetry makes equal."""
    symmetry = symmetry_of(true_volume)
    relative = true.rotation.T @ found.rotation
    turned = relative @ symmetry.turns
    cosines = turned[:, 2, 2] if symmetry.axial else (turned.diagonal(dim1=1, dim2=2).sum(1) - 1) / 2
    size = found.size[symmetry.axes[cosines.argmax()]] * true.translation.norm() / found.translation.norm()
    errors = {"iou3d": volume_iou(found_volume, found, true_volume, true)}
    if has_axes(true_volume):
        errors["rotation_degrees"] = math.degrees(cosines.max().clamp(-1, 1).acos())
        errors["size_error"] = float((size / true.size - 1).abs().mean())
    else:
        errors["size_error"] = float((size.sort().values / true.size.sort().values - 1).abs().mean())
    shapes = [name for name in ("taper", "bend") if getattr(true_volume, name)[1]]
    return errors | {f"{name}_error": float((getattr(found, name) - getattr(true, name)).abs()) for name in shapes}
