"""The features of each face, and of each group of faces as the outline of a whole part.

To add one, list it with its group and compute it under that name. A checkpoint reads those that it was trained on.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import owners
from volparts.crf.features.columns import Columns, soft_log, soft_logit, stacked
from volparts.cues import CueBatch
from volparts.cues.maps import TRAIT_STEP
from volparts.faces import Hypotheses
from volparts.faces.readings import Readings
from volparts.geometry import Cameras
from volparts.geometry.contours import area, as_complex, radius, turning
from volparts.vocabulary import POINTS

PART_TRAITS = ("compound", "angular", "tapered", "round_ended", "bent")  # the traits of `Cues` that the CRF reads

FACE: Columns = {
    "boundary": "boundaries",  # the first four are means along the face's cycle
    "crease": "boundaries",
    "hidden": "boundaries",
    "framed": "boundaries",
    "edge_strength_low": "boundaries",
    "edge_strength_quartile": "boundaries",
    "boundary_across": "boundaries",  # the length of the edges within the face, in units of its own width
    "crease_across": "boundaries",
    "fine_turning": "complexity",
    "coarse_turning": "complexity",
    "concavity": "complexity",
    "deviation": "complexity",  # from the nearest model face
    "foreground": "regions",
    "foreground_beyond": "regions",
    "log_area": "regions",
    "fullness": "regions",  # its area over that within its cycle
    "elongation": "regions",
    "search_score": "regions",
    "not_a_face": "regions",  # in the face detector's opinion
    "normal_sureness": "normals",
    "slant": "normals",
    "most_curving": "normals",
    "least_curving": "normals",
    **dict.fromkeys(PART_TRAITS, "traits"),
}
OUTLINE: Columns = {
    "boundary": "boundaries",  # the first seven are means along the stretches that no other face of the group shares
    "crease": "boundaries",
    "hidden": "boundaries",
    "framed": "boundaries",
    "foreground_beyond": "regions",
    "unsupported": "boundaries",
    "goes_on": "boundaries",  # the object does, past the outline
    "foreground": "regions",
    "log_area": "regions",
    "search_score": "regions",  # of the worst face
    "deviation": "complexity",  # likewise
    "guessed_camera": "camera",  # perspective then says little about shape
    **dict.fromkeys(PART_TRAITS, "traits"),
}


def read_traits(faces: Hypotheses, cues: CueBatch) -> Float[Tensor, "n PART_TRAITS"]:
    """Return the mean of each trait within each face. One that the cues lack is 0."""
    seen = cues.sample(faces.picture, faces.interiors, TRAIT_STEP).maps() if TRAIT_STEP in cues.packed else {}
    lacking = torch.zeros_like(faces.interiors.real)
    return torch.stack([seen.get(name, lacking) for name in PART_TRAITS], 2).mean(1)


def face_features(
    faces: Hypotheses, readings: Readings, traits: Float[Tensor, "n PART_TRAITS"], cues: CueBatch
) -> Float[Tensor, "n FACE"]:
    edge_strengths = (readings.boundary + readings.crease).sort(1).values
    within = cues.sums(owners([cycles.scores for cycles in faces.of_picture]), faces.cores)
    per_width = 4 / faces.areas.sqrt()  # a core holds every fourth pixel
    fine_turns = turning(faces.cycles, 1)
    coarse_turns = turning(faces.cycles, 4) / 4
    centred = faces.contours - faces.contours.mean(1, keepdim=True)
    normals = readings.views.normals
    most_curving, least_curving = _spreads(normals)
    features = {
        "boundary": readings.boundary.mean(1),
        "crease": readings.crease.mean(1),
        "hidden": readings.hidden.mean(1),
        "framed": readings.framed.mean(1),
        "edge_strength_low": edge_strengths[:, POINTS // 20],
        "edge_strength_quartile": edge_strengths[:, POINTS // 4],
        "boundary_across": (within.boundary * per_width).log1p(),
        "crease_across": (within.crease * per_width).log1p(),
        "fine_turning": (fine_turns.square() + 1e-4).sqrt().sum(1).log(),
        "coarse_turning": (coarse_turns.square() + 1e-4).sqrt().sum(1).log(),
        "concavity": functional.softplus(-coarse_turns, 50).sum(1).log1p(),
        "deviation": soft_log(faces.deviation),
        "foreground": readings.foreground,
        "foreground_beyond": readings.beyond.mean(1),
        "log_area": faces.areas.log(),
        "fullness": (faces.areas / area(faces.cycles).clamp_min(1)).clamp_max(2),
        "elongation": centred.square().mean(1).abs() / radius(faces.contours) ** 2,
        "search_score": faces.scores,
        "not_a_face": soft_log(faces.classes[:, -1]),
        "normal_sureness": normals.norm(dim=2).mean(1),
        "slant": normals[..., 2].mean(1),
        "most_curving": soft_log(most_curving / 10),
        "least_curving": soft_log(least_curving / 10),
        **dict(zip(PART_TRAITS, soft_logit(traits).T, strict=True)),
    }
    return stacked(FACE, features)


def _spreads(normals: Float[Tensor, "n samples 3"]) -> Float[Tensor, "2 n"]:
    """Find the two singular values of the normals' spread across the view."""
    offsets = as_complex(normals - normals.mean(1, keepdim=True))
    total = (offsets * offsets.conj()).real.sum(1)
    lopsided = offsets.square().sum(1).abs()
    return (torch.stack([total + lopsided, total - lopsided]).clamp_min(1e-12) / 2).sqrt()


def outline_features(
    faces: Hypotheses,
    readings: Readings,
    traits: Float[Tensor, "n PART_TRAITS"],
    cameras: Cameras,
    groups: Sequence[Int[Tensor, "g order"]],
    touching: Sequence[Bool[Tensor, "g order points"]],
) -> list[Float[Tensor, "g OUTLINE"]]:
    """Return a table for the groups of each order.

    A whole part is bounded by boundary. Where its outline is a crease instead, a face is missing.
    """
    along = {
        "boundary": readings.boundary,
        "crease": readings.crease,
        "hidden": readings.hidden,
        "framed": readings.framed,
        "foreground_beyond": readings.beyond,
        "unsupported": (1 - readings.boundary - readings.crease - readings.framed).clamp_min(0) ** 2,
        "goes_on": readings.beyond * (1 - readings.boundary),
    }
    all_along = torch.stack([*along.values()])
    radii = radius(faces.cycles)
    guessed = cameras.guessed[faces.picture].to(radii)
    tables = []
    for members, shared in zip(groups, touching, strict=True):
        exposed = radii[members, None] * ~shared
        means = (exposed * all_along[:, members]).sum((2, 3)) / (exposed.sum((1, 2)) + 1e-6)
        areas = faces.areas[members]
        total_area = areas.sum(1)
        mean_traits = (traits[members] * areas[..., None]).sum(1) / total_area[:, None]
        features = {
            **dict(zip(along, means, strict=True)),
            "foreground": (readings.foreground[members] * areas).sum(1) / total_area,
            "log_area": total_area.log(),
            "search_score": faces.scores[members].amin(1),
            "deviation": soft_log(faces.deviation[members].amax(1)),
            "guessed_camera": guessed[members[:, 0]],
            **dict(zip(PART_TRAITS, soft_logit(mean_traits).T, strict=True)),
        }
        tables.append(stacked(OUTLINE, features))
    return tables
