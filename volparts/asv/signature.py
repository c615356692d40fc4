"""The aspect signature vector (ASV) of one to three faces: their contours in a frame of their own."""

from typing import NamedTuple

import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from volparts.geometry import look_at
from volparts.geometry.contours import as_complex, lift, radius, resample
from volparts.vocabulary import FaceViews

TURNS = 8  # x axes tried where the faces do not fix one
CONCENTRIC = 0.08  # how near the origin, in radii, the first face's centre must be for that


class Signatures(NamedTuple):
    """One row for each configuration of faces and each x axis tried for it."""

    owner: Int[Tensor, " q"]  # the configuration
    vectors: Float[Tensor, "q faces*T*2"]  # of length 1, so that a distance is an RMS in radii
    normals: Float[Tensor, "q faces*6"]  # each face's mean normal, and how it changes across the face
    frame: Float[Tensor, "q 3 3"]  # from the signature's own camera to the real one
    scale: Float[Tensor, " q"]  # the faces' RMS radius at depth 1

    def rows(self) -> Int[Tensor, "n TURNS"]:
        """Return those of each configuration. One that has a single row repeats it."""
        counts = self.owner.bincount()[:, None]
        return counts.cumsum(0) - counts + torch.arange(TURNS, device=counts.device) % counts


def seen_from(frame: Float[Tensor, "n 3 3"], points: Complex[Tensor, "n faces p"]) -> Complex[Tensor, "n faces p"]:
    rays = lift(points) @ frame[:, None]
    return as_complex(rays) / rays[..., 2].clamp_min(0.05)


def signatures(faces: FaceViews, T: int, turns: int = TURNS) -> Signatures:
    """Make ASVs of configurations [n, faces], as a virtual camera that looks straight at each would see them."""
    looking = look_at(lift(faces.contours.mean((1, 2))))
    owner, points, axis, scale = normalise(seen_from(looking, faces.contours), T, turns)
    moments = _normal_moments(seen_from(looking, faces.interior), as_complex(faces.normals @ looking[:, None]))
    moments = moments[owner] * torch.stack([axis.conj(), torch.ones_like(axis), axis.conj() ** 2], -1)[:, None]
    x, y, z = looking[owner].unbind(-1)
    cos = axis.real[:, None]
    sin = axis.imag[:, None]
    return Signatures(
        owner,
        torch.view_as_real(points).flatten(1) / (points.shape[1] * T) ** 0.5,
        torch.view_as_real(moments).flatten(1) / points.shape[1] ** 0.5,
        torch.stack([cos * x + sin * y, cos * y - sin * x, z], -1),
        scale,
    )


def normalise(
    contours: Complex[Tensor, "n faces p"], T: int, turns: int = TURNS
) -> tuple[Int[Tensor, " q"], Complex[Tensor, "q faces T"], Complex[Tensor, " q"], Float[Tensor, " q"]]:
    """Take out translation, scale, rotation and starting points. Returns owners, points, x axes and scales."""
    even = resample(contours, contours.shape[-1])
    origin = even.mean((1, 2), keepdim=True)
    scale = radius(even.flatten(1))
    even = (even - origin) / scale[:, None, None]

    towards_first = even[:, 0].mean(-1)
    free = towards_first.abs() < CONCENTRIC
    principal = (even.square().mean((1, 2)) + 1e-9).angle() / 2
    angle = torch.where(free, principal, torch.where(free, 1, towards_first).angle())
    owner = torch.arange(len(free), device=free.device)
    if turns > 1:
        owner, turn = (free[:, None] | (torch.arange(turns, device=free.device) == 0)).nonzero().T
        angle = angle[owner].add(turn, alpha=2 * torch.pi / turns)
    axis = torch.polar(torch.ones_like(angle), angle)

    # The paper starts each contour at polar angle 0, which jumps when the centre lies outside the face.
    # Starting where the first Fourier harmonic has angle 0 is the same for a circle, and never jumps.
    harmonic = torch.fft.fft(even)[..., 1] if len(even) else even[..., 0]
    start = (angle[:, None] - harmonic.angle()[owner]) / (2 * torch.pi)
    centred = (contours - origin) / scale[:, None, None]
    return owner, resample(centred[owner], T, start) * axis.conj()[:, None, None], axis, scale[owner]


def _normal_moments(points: Complex[Tensor, "*n m"], normals: Complex[Tensor, "*n m"]) -> Complex[Tensor, "*n 3"]:
    """Fit m, a and b in normal = m + a u + b conj(u). Here u is the position, with the elongation undone."""
    points = points - points.mean(-1, keepdim=True)
    points = points / radius(points)[..., None].clamp_min(1e-9)
    stretch = points.square().mean(-1, keepdim=True)
    whitened = (1 + (1 - stretch.abs() ** 2).clamp_min(1e-4).sqrt()) * points - stretch * points.conj()
    whitened = whitened / radius(whitened)[..., None].clamp_min(1e-9)
    return torch.stack([normals, normals * whitened.conj(), normals * whitened], -1).mean(-2)
