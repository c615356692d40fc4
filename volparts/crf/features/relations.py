"""The features of pairs and triples of faces. They do not depend on the order of the faces."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor

from volparts.common.host import to_device
from volparts.crf.features.columns import Columns, stacked
from volparts.crf.graph import FaceGraph
from volparts.faces import Hypotheses
from volparts.faces.readings import Readings
from volparts.geometry.contours import as_complex, outward_normals

PAIR: Columns = {
    "boundary": "boundaries",  # the first five are means along the stretch that the faces share
    "crease": "boundaries",
    "hidden": "boundaries",
    "opposed": "alignment",  # how squarely their model contours face each other
    "gap": "alignment",  # between those contours
    "strongest_boundary": "boundaries",
    "strongest_crease": "boundaries",
    "least_shared": "alignment",  # of either face's cycle
    "most_shared": "alignment",
    "log_area_ratio": "regions",
    "log_area": "regions",
    "cosine": "normals",  # between their mean normals
    "convexity": "normals",  # how those normals diverge, along the line from one face to the other
    "twist": "normals",  # and across it
}
TRIPLE: Columns = {
    "closed": "alignment",  # each face touches both others
    "corner_gap": "alignment",  # how far the three are from meeting at one point
}


def pair_features(
    faces: Hypotheses, readings: Readings, pairs: Int[Tensor, "p 2"], touching: Bool[Tensor, "p 2 points"]
) -> Float[Tensor, "p PAIR"]:
    opposed, gaps = _alignment(faces, pairs)
    along = {
        "boundary": readings.boundary[pairs],
        "crease": readings.crease[pairs],
        "hidden": readings.hidden[pairs],
        "opposed": opposed,
        "gap": gaps.log1p(),
    }
    shared = touching.to(readings.boundary)
    means = (shared * torch.stack([*along.values()])).sum((2, 3)) / shared.sum((1, 2))
    least_shared, most_shared = shared.mean(2).sort(1).values.T
    areas = faces.areas[pairs]
    normals = readings.views.normals.mean(1)[pairs]
    apart = readings.views.interior.mean(1)[pairs].diff(dim=1)[:, 0]
    divergence = as_complex(normals.diff(dim=1)[:, 0]) * apart.conj() / (apart.abs() + 1e-6)
    features = {
        **dict(zip(along, means, strict=True)),
        "strongest_boundary": (shared * along["boundary"]).amax((1, 2)),
        "strongest_crease": (shared * along["crease"]).amax((1, 2)),
        "least_shared": least_shared,
        "most_shared": most_shared,
        "log_area_ratio": areas.log().diff(dim=1)[:, 0].abs(),
        "log_area": areas.sum(1).log(),
        "cosine": normals.prod(1).sum(1),
        "convexity": divergence.real,
        "twist": divergence.imag.abs(),
    }
    return stacked(PAIR, features)


def _alignment(
    faces: Hypotheses, pairs: Int[Tensor, "p 2"]
) -> tuple[Float[Tensor, "p 2 points"], Float[Tensor, "p 2 points"]]:
    """Compare two faces' model contours where each comes nearest to the points of their cycles.

    Return how squarely they face each other there, and how far apart they lie.
    """
    cycles = torch.view_as_real(faces.cycles[pairs].detach())

    def nearest(contours: Complex[Tensor, "p 2 m"], normals: Complex[Tensor, "p 2 m"]) -> tuple[Tensor, Tensor]:
        index = torch.cdist(cycles, torch.view_as_real(contours.detach())).argmin(-1)
        return contours.gather(2, index), normals.gather(2, index)

    contours = faces.contours[pairs]
    normals = outward_normals(faces.contours)[pairs]
    own, own_normals = nearest(contours, normals)
    other, other_normals = nearest(contours.flip(1), normals.flip(1))
    gaps = (((own - other) * own_normals.conj()).real.square() + 0.01).sqrt()
    return -(own_normals * other_normals.conj()).real, gaps


def triple_features(graphs: Sequence[FaceGraph], device: torch.device) -> Float[Tensor, "t TRIPLE"]:
    features = {
        "closed": (np.concatenate([graph.links for graph in graphs]) >= 0).all(1),
        "corner_gap": np.log1p(np.concatenate([graph.corners for graph in graphs])),
    }
    return to_device(np.stack([features[name] for name in TRIPLE], 1), device)
