"""ASV spaces: each label's entries after PCA, tied to the shapes and poses that made them."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import roma
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from volparts.asv.search import Tree
from volparts.asv.signature import TURNS, Signatures, lift
from volparts.geometry import Solids
from volparts.geometry.contours import as_complex

NEIGHBOURS = 8
# How far apart in outline a unit of disagreement in normals, or in apparent size, is taken to be.
NORMAL_WEIGHT, SIZE_WEIGHT = 0.25, 0.25


class Match(NamedTuple):
    """How well each of n configurations of faces fits each label."""

    distance: Float[Tensor, "labels n"]  # the paper's interpretation distance
    distance_set: Float[Tensor, "labels n faces T"]  # between corresponding points
    # The rest is about the neighbours that agree best in outline, normals and apparent size together.
    misfit: Float[Tensor, "labels n 3"]  # of the nearest one, in each of those
    blended_misfit: Float[Tensor, "labels n 3"]  # of their best blend, which does not depend on where the sweep sampled
    shape: Float[Tensor, "labels n 2"]  # the blend's taper and bend
    missing_rays: Float[Tensor, "labels n 2 3"]  # where the aspect's largest two other faces should be
    missing_shares: Float[Tensor, "labels n 2"]


class Space(NamedTuple):
    mean: Float[Tensor, " d"]
    basis: Float[Tensor, "d c"]
    coordinates: Float[Tensor, "e c"]
    normals: Float[Tensor, "e faces*6"]
    scale: Float[Tensor, " e"]
    # Shape and pose, in the signature's own camera.
    size: Float[Tensor, "e 3"]
    shape: Float[Tensor, "e 2"]
    orientation: Float[Tensor, "e 4"]
    position: Float[Tensor, "e 3"]
    surfaces: Int[Tensor, "e faces"]
    missing: Float[Tensor, "e 2 3"]  # x and y in radii, and share of the silhouette

    def to(self, like: Tensor) -> "Space":
        return Space(*(field.to(like if field.is_floating_point() else like.device) for field in self))


class Spaces:
    """The spaces of all labels with one number of faces, searched together. Without cue normals, none are compared."""

    def __init__(self, spaces: Sequence[Space], use_normals: bool = True) -> None:
        self.spaces, self.normal_weight = list(spaces), NORMAL_WEIGHT * use_normals

    def __len__(self) -> int:
        return len(self.spaces)

    def __getitem__(self, label: int) -> Space:
        return self.spaces[label]

    def match(self, query: Signatures) -> Match:
        """Differentiable in the query, and on the spaces' device."""
        whole = self._whole
        query = query.to(whole.mean.device)
        inside, outside = _project(query, whole.mean, whole.basis)
        labels = torch.arange(len(self), device=inside.device)[:, None]
        entry = self._outline_tree.nearest(inside)[..., 0]
        # What lies outside the subspace counts too, or junk would match well.
        rows = _best_rows(query.owner, (inside - whole.coordinates[entry]).square().sum(2) + outside)
        offsets = query.vectors[rows] - whole.mean[:, None] - whole.coordinates[entry[labels, rows]] @ whole.basis.mT
        x, y = offsets.unflatten(2, (whole.surfaces.shape[1], -1, 2)).unbind(-1)

        wanted = self._with_context(inside, query.normals, query.scale)
        entry = self._context_tree.nearest(wanted)[..., 0]
        rows = _best_rows(query.owner, (wanted - self._context[entry]).square().sum(2) + outside)
        wanted, outside = wanted[labels, rows], outside[labels, rows]
        neighbours = self._context_tree.nearest(wanted, NEIGHBOURS)
        gaps = self._context[neighbours] - wanted[:, :, None]
        weights, missing = _blend(gaps), whole.missing[neighbours[..., 0]]
        return Match(
            (offsets.square().sum(2) + 1e-10).sqrt(),
            ((x * x + y * y) * (offsets.shape[2] / 2) + 1e-10).sqrt(),
            self._misfit(gaps[:, :, 0], outside),
            self._misfit((weights * gaps).sum(2), outside),
            (weights * whole.shape[neighbours]).sum(2),
            _rays(query.frame[rows], as_complex(missing) * query.scale[rows, None]),
            missing[..., 2],
        )

    def look_up(self, label: int, query: Signatures, count: int) -> tuple[Solids, Int[Tensor, "n count faces"]]:
        """For each configuration, the solids in the camera's frame that explain it best, and the surfaces it shows."""
        whole = self._whole
        query = query.to(whole.mean.device)
        inside, outside = _project(query, whole.mean[label, None], whole.basis[label, None])
        wanted = self._with_context(inside, query.normals, query.scale)
        neighbours = self._context_tree.only(label).nearest(wanted, count)[0]
        costs = (self._context[neighbours] - wanted[0, :, None]).square().sum(2) + outside[0, :, None]
        # Only a few neighbours at each x axis, so that both tilts of a lone flat face can be among the best.
        costs[:, -(-count // 3) :] += (query.owner.bincount()[query.owner] > 1)[:, None]
        table, first = _by_owner(query.owner, costs.T)
        best = table.permute(1, 2, 0).flatten(1).topk(count, largest=False).indices
        rows = first[:, None] + best // count
        entry, frame = neighbours[rows, best % count], query.frame[rows]
        position = whole.position[entry]
        position[..., 2] *= whole.scale[entry] / query.scale[rows]
        rotation = frame @ roma.unitquat_to_rotmat(roma.quat_normalize(whole.orientation[entry]))
        taper, bend = whole.shape[entry].unbind(-1)
        solids = Solids(whole.size[entry], taper, bend, rotation, (frame @ position[..., None])[..., 0])
        return solids, whole.surfaces[entry].long()

    @cached_property
    def _whole(self) -> Space:
        """Means and bases stacked, and entries run together."""
        mean, basis, *entries = zip(*self.spaces, strict=True)
        return Space(torch.stack(mean), torch.stack(basis), *map(torch.cat, entries))

    @cached_property
    def _context(self) -> Float[Tensor, "e c+faces*6+1"]:
        return self._with_context(self._whole.coordinates, self._whole.normals, self._whole.scale)

    @cached_property
    def _outline_tree(self) -> Tree:
        return Tree.of([space.coordinates for space in self.spaces])

    @cached_property
    def _context_tree(self) -> Tree:
        return Tree.of(self._context.split([len(space.scale) for space in self.spaces]))

    def _with_context(
        self, inside: Float[Tensor, "*b n c"], normals: Float[Tensor, "n faces*6"], scale: Float[Tensor, " n"]
    ) -> Float[Tensor, "*b n c+faces*6+1"]:
        context = torch.cat([self.normal_weight * normals, SIZE_WEIGHT * scale[:, None]], 1)
        return torch.cat([inside, context.expand(*inside.shape[:-1], -1)], -1)

    def _misfit(self, gaps: Float[Tensor, "*n d"], outside: Float[Tensor, "*n"]) -> Float[Tensor, "*n 3"]:
        outline, normals, size = gaps.square().split([self._whole.basis.shape[2], self._whole.normals.shape[1], 1], -1)
        return (torch.stack([outline.sum(-1) + outside, normals.sum(-1), size[..., 0]], -1) + 1e-10).sqrt()


def _project(
    query: Signatures, mean: Float[Tensor, "labels d"], basis: Float[Tensor, "labels d c"]
) -> tuple[Float[Tensor, "labels q c"], Float[Tensor, "labels q"]]:
    """Coordinates within each subspace, and the squared distance to it."""
    inside = torch.einsum("qd,ldc->lqc", query.vectors, basis) - mean[:, None] @ basis
    whole = query.vectors.square().sum(1) - 2 * mean @ query.vectors.T + mean.square().sum(1, keepdim=True)
    # A basis stored in half precision is not quite orthonormal, so the last term does not cancel.
    return inside, (whole - (inside * (2 * inside - inside @ (basis.mT @ basis))).sum(2)).clamp_min(0)


def _by_owner(owner: Int[Tensor, " q"], costs: Float[Tensor, "b q"]) -> tuple[Float[Tensor, "b n TURNS"], Tensor]:
    """The costs of each configuration's rows, padded with infinity, and its first row."""
    counts = owner.bincount()
    first = counts.cumsum(0) - counts
    table = costs.new_full((len(costs), len(counts), TURNS), torch.inf)
    table[:, owner, torch.arange(len(owner), device=owner.device) - first[owner]] = costs.detach()
    return table, first


def _best_rows(owner: Int[Tensor, " q"], costs: Float[Tensor, "labels q"]) -> Int[Tensor, "labels n"]:
    table, first = _by_owner(owner, costs)
    return first + table.argmin(2)


def _blend(gaps: Float[Tensor, "*n k d"]) -> Float[Tensor, "*n k 1"]:
    """Weights that sum to 1 and nearly cancel the gaps. The ridge keeps the blend from reaching far."""
    gram = gaps @ gaps.mT
    ridge = 0.1 * gram.diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True) + 1e-9
    weights = torch.linalg.solve(gram + torch.diag_embed(ridge.expand(gram.shape[:-1])), torch.ones_like(gaps[..., :1]))
    return weights / weights.sum(-2, keepdim=True)


def _rays(frame: Float[Tensor, "*n 3 3"], points: Complex[Tensor, "*n p"]) -> Float[Tensor, "*n p 3"]:
    return lift(points) @ frame.mT
