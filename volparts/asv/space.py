"""ASV spaces: each label's entries after PCA, tied to the shapes and poses that made them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from volparts.asv.search import Tree
from volparts.asv.signature import Signatures
from volparts.common.tensors import moved
from volparts.geometry import Primitives

NEIGHBOURS = 8
# How far apart in outline a unit of disagreement in normals, or in apparent size, is taken to be.
NORMAL_WEIGHT = 0.25
SIZE_WEIGHT = 0.25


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


class Spaces(nn.Module):
    """The spaces of all labels with one number of faces, searched together. Without cue normals, none are compared."""

    def __init__(self, spaces: Sequence[Space], use_normals: bool = True) -> None:
        super().__init__()
        self.spaces = list(spaces)
        self.normal_weight = NORMAL_WEIGHT * use_normals

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Spaces":
        """`to` comes here. The entries are data and not weights, and what is built from them is built again."""
        self.spaces = [Space(*map(fn, space)) for space in self.spaces]
        for name in ("_whole", "_context", "_outline_tree", "_context_tree"):
            vars(self).pop(name, None)
        return self

    def __len__(self) -> int:
        return len(self.spaces)

    def __getitem__(self, label: int) -> Space:
        return self.spaces[label]

    @torch.no_grad()
    def neighbours(self, query: Signatures) -> Neighbours:
        inside, outside = _project(query, self._whole.mean, self._whole.basis)
        rows = query.rows()
        wanted = self._with_context(inside, query.normals, query.scale)
        # What lies outside the subspace counts too, or junk would match well.
        row, entry = self._outline_tree.nearest_to_any(inside, outside, query.owner, len(rows))
        context_row, _ = self._context_tree.nearest_to_any(wanted, outside, query.owner, len(rows))
        entries = self._context_tree.nearest(wanted.take_along_dim(context_row[..., None], 1), NEIGHBOURS)
        return Neighbours(row - rows[:, 0], entry, context_row - rows[:, 0], entries)

    def match(self, query: Signatures, held: Neighbours | None = None) -> Match:
        """Compare a query with each label.

        The result is differentiable in the query, and lies on the spaces' device. Given its neighbours, it is smooth
        too.
        """
        whole = self._whole
        query = moved(query, whole.mean.device)
        turn, entry, context_turn, neighbours = held or self.neighbours(query)
        outline_rows, rows = query.rows().T.gather(0, torch.cat([turn, context_turn])).chunk(2)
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
        weights = _blend(gaps)
        return Match(
            distance=(offsets.square().sum(2) + 1e-10).sqrt(),
            distance_set=((x * x + y * y) * (offsets.shape[2] / 2) + 1e-10).sqrt(),
            misfit=self._misfit(gaps[:, :, 0], outside),
            blended_misfit=self._misfit((weights * gaps).sum(2), outside),
            shape=(weights * whole.shape[neighbours]).sum(2),
        )

    def look_up(
        self, labels: Int[Tensor, " n"], query: Signatures, count: int
    ) -> tuple[Primitives, Int[Tensor, "n count faces"]]:
        """Find the primitives that best explain each configuration under its label, and the surfaces in view."""
        whole = self._whole
        pairs = (labels[query.owner], torch.arange(len(query.owner), device=labels.device))
        inside, outside = _project(query, whole.mean, whole.basis)
        wanted = self._with_context(inside, query.normals, query.scale)
        neighbours = self._context_tree.nearest(wanted, count)[pairs]
        costs = (self._context[neighbours] - wanted[pairs][:, None]).square().sum(2) + outside[pairs][:, None]
        # Only a few neighbours at each x axis, so that both tilts of a lone flat face can be among the best.
        rows = query.rows()
        table = costs[rows]
        lone = (rows[:, :1] == rows[:, 1:2])[..., None]
        table[..., -(-count // 3) :] += ~lone
        table[:, 1:].masked_fill_(lone, torch.inf)
        best = table.flatten(1).topk(count, largest=False).indices
        rows = rows.gather(1, best // count)
        entry = neighbours[rows, best % count]
        frame = query.frame[rows]
        position = whole.position[entry]
        position[..., 2] *= whole.scale[entry] / query.scale[rows]
        rotation = frame @ _rotations(whole.orientation[entry])
        taper, bend = whole.shape[entry].unbind(-1)
        solids = Primitives(whole.size[entry], taper, bend, rotation, (frame @ position[..., None])[..., 0])
        return solids, whole.surfaces[entry].long()

    @cached_property
    def _whole(self) -> Space:
        """All spaces as one, with their means and bases stacked and their entries run together."""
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
    """Return coordinates within each subspace, and the squared distance to it."""
    inside = torch.einsum("qd,ldc->lqc", query.vectors, basis) - mean[:, None] @ basis
    whole = query.vectors.square().sum(1) - 2 * mean @ query.vectors.T + mean.square().sum(1, keepdim=True)
    # A basis stored in half precision is not quite orthonormal, so the last term does not cancel.
    return inside, (whole - (inside * (2 * inside - inside @ (basis.mT @ basis))).sum(2)).clamp_min(0)


def _rotations(quaternions: Float[Tensor, "*n 4"]) -> Float[Tensor, "*n 3 3"]:
    axis, scalar = torch.nn.functional.normalize(quaternions, dim=-1)[..., None, :].split([3, 1], -1)
    identity = torch.eye(3, device=axis.device).expand(*axis.shape[:-2], 3, 3)
    turned = torch.linalg.cross(axis, identity)
    return (identity + 2 * (scalar * turned + torch.linalg.cross(axis, turned))).mT


def _blend(gaps: Float[Tensor, "*n k d"]) -> Float[Tensor, "*n k 1"]:
    """Find weights that sum to 1 and nearly cancel the gaps. The ridge keeps the blend from reaching far."""
    gram = gaps @ gaps.mT
    ridge = 0.1 * gram.diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True) + 1e-9
    weights = torch.linalg.solve_ex(gram + ridge.expand(gram.shape[:-1]).diag_embed(), torch.ones_like(gaps[..., :1]))[
        0
    ]
    return weights / weights.sum(-2, keepdim=True)
