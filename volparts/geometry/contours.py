"""Closed contours, as points that run clockwise on the screen (positive area, since y points down)."""

import torch
from jaxtyping import Bool, Complex, Float
from torch import Tensor


def as_complex(points: Float[Tensor, "*n 2"]) -> Complex[Tensor, "*n"]:
    return torch.complex(points[..., 0], points[..., 1])


def resample(
    contours: Complex[Tensor, "*b n"], count: int, start: Float[Tensor, "*b"] | None = None
) -> Complex[Tensor, "*b count"]:
    """Return points at equal steps of arc length, beginning `start` of the way round. It has gradients."""
    following = contours.roll(-1, -1)
    steps = following - contours
    lengths = (steps.real * steps.real + 1e-20).addcmul(steps.imag, steps.imag).sqrt()
    lengths = lengths / lengths.sum(-1, keepdim=True)
    ends = lengths.cumsum(-1)
    wanted = torch.arange(count, dtype=ends.dtype, device=ends.device).expand(*ends.shape[:-1], count) / count
    if start is not None:
        wanted = (wanted + start[..., None]) % 1
    segment = torch.searchsorted(ends.detach(), wanted.detach().contiguous()).clamp_max(ends.shape[-1] - 1)
    short = (ends.gather(-1, segment) - wanted) / lengths.gather(-1, segment)
    return following.gather(-1, segment).addcmul(short, steps.gather(-1, segment), value=-1)


def from_segments(
    points: Complex[Tensor, "*#n"], starts: Complex[Tensor, "*#n"], ends: Complex[Tensor, "*#n"]
) -> Complex[Tensor, "*n"]:
    """Return the offset to each point from the nearest point of its segment."""
    offsets = points - starts
    steps = ends - starts
    along = (offsets.real * steps.real + offsets.imag * steps.imag) / (steps.real**2 + steps.imag**2 + 1e-12)
    return offsets - along.clamp(0, 1) * steps


def outward_normals(contours: Complex[Tensor, "*b n"]) -> Complex[Tensor, "*b n"]:
    tangent = contours.roll(-1, -1) - contours.roll(1, -1)
    return -1j * tangent / tangent.abs().clamp_min(1e-9)


def turning(contours: Complex[Tensor, "*b n"], reach: int = 1) -> Float[Tensor, "*b n"]:
    """Return the angle by which a contour turns at each point, positive where it is convex."""
    before = contours - contours.roll(reach, -1)
    after = contours.roll(-reach, -1) - contours
    return (after * before.conj() + 1e-12).angle()


def area(contours: Complex[Tensor, "*b n"]) -> Float[Tensor, "*b"]:
    return (contours.conj() * contours.roll(-1, -1)).imag.sum(-1) / 2


def radius(contours: Complex[Tensor, "*b n"]) -> Float[Tensor, "*b"]:
    """Return root mean square distance from the centre."""
    return contours.std(-1, correction=0) if contours.numel() else contours.real.sum(-1)


def encloses(contours: Complex[Tensor, "*b n"], points: Complex[Tensor, "*#b m"]) -> Bool[Tensor, "*b m"]:
    """Say whether each point lies within a contour, by the number of times that a ray from it crosses."""
    starts = contours[..., None, :] - points[..., None]
    ends = starts.roll(-1, -1)
    crossings = ((starts.imag > 0) != (ends.imag > 0)) & (
        (starts.real * ends.imag > starts.imag * ends.real) == (ends.imag > 0)
    )
    return crossings.sum(-1) % 2 == 1


def lift(points: Complex[Tensor, "*n"]) -> Float[Tensor, "*n 3"]:
    """Carry points from the plane at depth 1 to the camera's frame."""
    return torch.stack([points.real, points.imag, torch.ones_like(points.real)], -1)


def flatten(points: Float[Tensor, "*n 3"]) -> Complex[Tensor, "*n"]:
    """Project points from the camera's frame to the plane at depth 1."""
    depth = points[..., 2].clamp_min(1e-6)
    return torch.complex(points[..., 0] / depth, points[..., 1] / depth)
