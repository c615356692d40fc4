"""ASV spaces: each label's entries after PCA, tied to the shapes and poses that made them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Complex, Float, Int
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from volparts.asv.search import Tree
from volparts.asv.signature import TURNS, Signatures
from volparts.common.tensors import moved
from volparts.geometry import Primitives
from volparts.geometry.contours import as_complex, lift

NEIGHBOURS = 8
# How far apart in outline a unit of disagreement in normals, or in apparent size, is taken to be.
NORMAL_WEIGHT, SIZE_WEIGHT = 0.25, 0.25


class Neighbours(NamedTuple):
    """The entries of each label's space that lie nearest to each of n configurations, and the x axis that does it."""

    turn: Int[Tensor, "labels n"]  # in outline alone
    entry: Int[Tensor, "labels n"]
    context_turn: Int[Tensor, "labels n"]  # in outline, normals and apparent size together
    context_entries: Int[Tensor, "labels n NEIGHBOURS"]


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


class Spaces(nn.Module):
    """The spaces of all labels with one number of faces, searched together. Without cue normals, none are compared."""

    def __init__(self, spaces: Sequence[Space], use_normals: bool = True) -> None:
        super().__init__()
        self.spaces, self.normal_weight = list(spaces), NORMAL_WEIGHT * use_normals

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Spaces":
        """`to` comes here. The entries are data and not weights, and what is built from them is built again."""
        self.spaces = [Space(*map(fn, space)) for space in self.spaces]
        for name in ("_whole", "_rotations", "_context", "_outline_tree", "_context_tree"):
            vars(self).pop(name, None)
        return self

    def __len__(self) -> int:
        return len(self.spaces)

    def __getitem__(self, label: int) -> Space:
        return self.spaces[label]

    @torch.no_grad()
    def neighbours(self, query: Signatures) -> Neighbours:
        whole = self._whole
        inside, outside = _project(query, whole.mean, whole.basis)
        labels, entry = (
            torch.arange(len(self), device=inside.device)[:, None],
            self._outline_tree.nearest(inside)[..., 0],
        )
        # What lies outside the subspace counts too, or junk would match well.
        costs, first = _by_owner(query.owner, (inside - whole.coordinates[entry]).square().sum(2) + outside)
        wanted, turn = self._with_context(inside, query.normals, query.scale), costs.argmin(2)
        misfits = (wanted - self._context[self._context_tree.nearest(wanted)[..., 0]]).square().sum(2) + outside
        context_turn = _by_owner(query.owner, misfits)[0].argmin(2)
        entries = self._context_tree.nearest(wanted[labels, first + context_turn], NEIGHBOURS)
        return Neighbours(turn, entry[labels, first + turn], context_turn, entries)

    def match(self, query: Signatures, held: Neighbours | None = None) -> Match:
        """Differentiable in the query, and on the spaces' device. Given its neighbours, it is smooth too."""
        whole = self._whole
        query = moved(query, whole.mean.device)
        turn, entry, context_turn, neighbours = held or self.neighbours(query)
        counts = query.owner.bincount()
        outline_rows, rows = counts.cumsum(0) - counts + torch.stack([turn, context_turn]) % counts
        offsets = (query.vectors[outline_rows] - whole.mean[:, None]).baddbmm(
            whole.coordinates[entry], whole.basis.mT, alpha=-1
        )
        x, y = offsets.unflatten(2, (whole.surfaces.shape[1], -1, 2)).unbind(-1)

        # Measured afresh, since `_project` loses small distances to rounding.
        centred = query.vectors[rows] - whole.mean[:, None]
        inside = centred @ whole.basis
        outside = centred.baddbmm(inside, whole.basis.mT, alpha=-1).square().sum(2)
        wanted = self._with_context(inside, query.normals[rows], query.scale[rows])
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

    def look_up(
        self, labels: Int[Tensor, " n"], query: Signatures, count: int
    ) -> tuple[Primitives, Int[Tensor, "n count faces"]]:
        """For each configuration and its label, the primitives that explain it best, and the surfaces that it shows."""
        whole, pairs = self._whole, (labels[query.owner], torch.arange(len(query.owner), device=labels.device))
        inside, outside = _project(query, whole.mean, whole.basis)
        wanted = self._with_context(inside, query.normals, query.scale)
        neighbours = self._context_tree.nearest(wanted, count)[pairs]
        costs = (self._context[neighbours] - wanted[pairs][:, None]).square().sum(2) + outside[pairs][:, None]
        # Only a few neighbours at each x axis, so that both tilts of a lone flat face can be among the best.
        costs[:, -(-count // 3) :] += (query.owner.bincount()[query.owner] > 1)[:, None]
        table, first = _by_owner(query.owner, costs.T)
        best = table.permute(1, 2, 0).flatten(1).topk(count, largest=False).indices
        rows = first[:, None] + best // count
        entry, frame = neighbours[rows, best % count], query.frame[rows]
        position = whole.position[entry]
        position[..., 2] *= whole.scale[entry] / query.scale[rows]
        rotation = frame @ self._rotations[entry]
        taper, bend = whole.shape[entry].unbind(-1)
        solids = Primitives(whole.size[entry], taper, bend, rotation, (frame @ position[..., None])[..., 0])
        return solids, whole.surfaces[entry].long()

    @cached_property
    def _whole(self) -> Space:
        """Means and bases stacked, and entries run together."""
        mean, basis, *entries = zip(*self.spaces, strict=True)
        return Space(torch.stack(mean), torch.stack(basis), *map(torch.cat, entries))

    @cached_property
    def _rotations(self) -> Float[Tensor, "e 3 3"]:
        quaternions = self._whole.orientation
        return torch.from_numpy(Rotation.from_quat(quaternions.numpy(force=True)).as_matrix()).to(quaternions)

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
        self, inside: Float[Tensor, "*b n c"], normals: Float[Tensor, "*#b n faces*6"], scale: Float[Tensor, "*#b n"]
    ) -> Float[Tensor, "*b n c+faces*6+1"]:
        context = torch.cat([self.normal_weight * normals, SIZE_WEIGHT * scale[..., None]], -1)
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


def _blend(gaps: Float[Tensor, "*n k d"]) -> Float[Tensor, "*n k 1"]:
    """Weights that sum to 1 and nearly cancel the gaps. The ridge keeps the blend from reaching far."""
    gram = gaps @ gaps.mT
    ridge = 0.1 * gram.diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True) + 1e-9
    weights = torch.linalg.solve(gram + torch.diag_embed(ridge.expand(gram.shape[:-1])), torch.ones_like(gaps[..., :1]))
    return weights / weights.sum(-2, keepdim=True)


def _rays(frame: Float[Tensor, "*n 3 3"], points: Complex[Tensor, "*n p"]) -> Float[Tensor, "*n p 3"]:
    return lift(points) @ frame.mT
