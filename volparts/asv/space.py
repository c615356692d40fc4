"""One label's ASV space: its entries after PCA, each tied to the shape and pose that made it."""

from typing import NamedTuple

import roma
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor

from volparts.asv.search import best_rows, nearest
from volparts.asv.signature import Signatures, lift
from volparts.geometry import Solids
from volparts.geometry.contours import as_complex

NEIGHBOURS = 8
# How far apart in outline a unit of disagreement in normals, or in apparent size, is taken to be.
NORMAL_WEIGHT, SIZE_WEIGHT = 0.25, 0.25


class Match(NamedTuple):
    """How well each configuration of faces fits one label."""

    distance: Float[Tensor, " n"]  # the paper's interpretation distance
    distance_set: Float[Tensor, "n faces T"]  # between corresponding points
    # The rest is about the neighbours that agree best in outline, normals and apparent size together.
    misfit: Float[Tensor, "n 3"]  # of the nearest one, in each of those
    blended_misfit: Float[Tensor, "n 3"]  # of their best blend, which does not depend on where the sweep sampled
    shape: Float[Tensor, "n 2"]  # the blend's taper and bend
    missing_rays: Float[Tensor, "n 2 3"]  # where the aspect's largest two other faces should be
    missing_shares: Float[Tensor, "n 2"]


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

    def match(self, query: Signatures, use_normals: bool) -> Match:
        inside, outside = self._project(query)
        entry = nearest(inside, self.coordinates)[:, 0]
        # What lies outside the subspace counts too, or junk would match well.
        squared = (inside - self.coordinates[entry]).square().sum(1) + outside
        rows = best_rows(query.owner, squared)
        offsets = query.vectors[rows] - self.mean - self.coordinates[entry[rows]] @ self.basis.T
        points = offsets.unflatten(1, (self.surfaces.shape[1], -1, 2))
        distance_set = (points.square().sum(-1) * (offsets.shape[1] / 2) + 1e-10).sqrt()

        wanted, entries = self._with_context(query, inside, use_normals)
        rows = best_rows(query.owner, (wanted - entries[nearest(wanted, entries)[:, 0]]).square().sum(1) + outside)
        neighbours = nearest(wanted[rows], entries, min(NEIGHBOURS, len(entries)))
        gaps = entries[neighbours] - wanted[rows, None]
        weights = _blend(gaps)
        missing = self.missing[neighbours[:, 0]]
        return Match(
            (offsets.square().sum(1) + 1e-10).sqrt(),
            distance_set,
            self._misfit(gaps[:, 0], outside[rows]),
            self._misfit((weights * gaps).sum(1), outside[rows]),
            (weights * self.shape[neighbours]).sum(1),
            _rays(query.select(rows), as_complex(missing)),
            missing[..., 2],
        )

    def look_up(self, query: Signatures, count: int, use_normals: bool) -> tuple[Solids, Int[Tensor, "count faces"]]:
        """The solids, in the camera's frame, that best explain one configuration, and their surfaces that it shows."""
        inside, outside = self._project(query)
        wanted, entries = self._with_context(query, inside, use_normals)
        # A few neighbours at each x axis, so that both tilts of a lone flat face can be among them.
        neighbours = nearest(wanted, entries, min(count if len(wanted) == 1 else -(-count // 3), len(entries)))
        costs = (entries[neighbours] - wanted[:, None]).square().sum(2) + outside[:, None]
        best = costs.flatten().argsort()[:count]
        entry, query = neighbours.flatten()[best], query.select(best // neighbours.shape[1])
        position = self.position[entry]
        position[:, 2] *= self.scale[entry] / query.scale
        rotation = query.frame @ roma.unitquat_to_rotmat(roma.quat_normalize(self.orientation[entry]))
        taper, bend = self.shape[entry].T
        solids = Solids(self.size[entry], taper, bend, rotation, (query.frame @ position[..., None])[..., 0])
        return solids, self.surfaces[entry].long()

    def _project(self, query: Signatures) -> tuple[Float[Tensor, "q c"], Float[Tensor, " q"]]:
        centred = query.vectors - self.mean
        inside = centred @ self.basis
        return inside, (centred - inside @ self.basis.T).square().sum(1)

    def _with_context(
        self, query: Signatures, inside: Float[Tensor, "q c"], use_normals: bool
    ) -> tuple[Tensor, Tensor]:
        weight = NORMAL_WEIGHT * use_normals
        return (
            torch.cat([inside, weight * query.normals, SIZE_WEIGHT * query.scale[:, None]], 1),
            torch.cat([self.coordinates, weight * self.normals, SIZE_WEIGHT * self.scale[:, None]], 1),
        )

    def _misfit(self, gaps: Float[Tensor, "n d"], outside: Float[Tensor, " n"]) -> Float[Tensor, "n 3"]:
        outline, normals, size = gaps.square().split([self.basis.shape[1], self.normals.shape[1], 1], 1)
        return (torch.stack([outline.sum(1) + outside, normals.sum(1), size[:, 0]], 1) + 1e-10).sqrt()


Spaces = list[list[Space]]  # by order, then by label


def _blend(gaps: Float[Tensor, "n k d"]) -> Float[Tensor, "n k 1"]:
    """Weights that sum to 1 and nearly cancel the gaps. The ridge keeps the blend from reaching far."""
    gram = gaps @ gaps.mT
    ridge = 0.1 * gram.diagonal(dim1=1, dim2=2).mean(1) + 1e-9
    weights = torch.linalg.solve(
        gram + ridge[:, None, None] * torch.eye(gaps.shape[1]).to(gaps), torch.ones_like(gaps[..., :1])
    )
    return weights / weights.sum(1, keepdim=True)


def _rays(query: Signatures, points: Complex[Tensor, "n p"]) -> Float[Tensor, "n p 3"]:
    return lift(points * query.scale[:, None]) @ query.frame.mT
