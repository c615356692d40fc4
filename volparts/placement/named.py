"""The reported parts and those of an earlier scene, as they enter a layout."""

from collections.abc import Sequence

import numpy as np
import torch

from volparts.common.host import to_device
from volparts.common.tensors import select
from volparts.config.settings import Fitting
from volparts.fitting.fits import Fits
from volparts.fitting.problem import FaceProblem
from volparts.parts import primitives_of
from volparts.placement.evidence import FaceEvidence
from volparts.placement.given import Given
from volparts.placement.ranking import Ranking
from volparts.placement.survey import Survey
from volparts.placement.table import PartTable
from volparts.vocabulary import Volume, Volumes


def named_evidence(fits: Fits, ranking: Ranking, surveys: Sequence[Survey], settings: Fitting) -> FaceEvidence:
    """Gather what the photo says of each reported part, with the depth cue in the units of its survey."""
    device = fits.probability.device
    photos = ranking.photo[ranking.reported]
    scales = [surveys[photo].scale[area].mean() for photo, area in zip(photos, ranking.areas, strict=True)]
    rows = to_device(ranking.candidate[ranking.reported], device)
    volumes, targets, surfaces = select((fits.volumes, fits.targets, fits.optima.surfaces), rows)
    targets = targets.in_scene(to_device(np.log(scales), device))
    return FaceEvidence(FaceProblem(volumes, targets, surfaces[:, None], settings))


def named_parts(fits: Fits, ranking: Ranking, evidence: FaceEvidence) -> PartTable:
    """Slide each reported part along its rays to the depth that a sensor or the cue gives it."""
    rows = to_device(ranking.candidate[ranking.reported], fits.probability.device)
    primitives, volumes = select((fits.primitives, fits.volumes), rows)
    problem = evidence.problem
    alone = select(primitives, np.s_[:, None])
    scales = problem.scales_to(problem.targets.cue_depth(), alone).nan_to_num(1)
    if problem.targets.depth is not None:
        measured = problem.scales_to(problem.targets.depth, alone)
        scales = torch.where(measured.isnan(), scales, measured)
    return PartTable(
        primitives.scaled(scales[:, 0]), volumes, ranking.photo[ranking.reported], ranking.object[ranking.reported]
    )


def kept_parts(given: Sequence[Given], vocabulary: tuple[Volume, ...], device: torch.device) -> PartTable | None:
    """Make the table of the parts that earlier scenes keep.

    Their objects have negative numbers, which no survey uses.
    """
    owned = [(photo, part) for photo, own in enumerate(given) for part in own.kept_parts]
    if not owned:
        return None
    names = [volume.name for volume in vocabulary]
    return PartTable(
        primitives=primitives_of([part for _, part in owned], device),
        volumes=Volumes(vocabulary, to_device([names.index(part.volume) for _, part in owned], device)),
        photo=np.array([photo for photo, _ in owned]),
        object=np.array([-1 - part.object for _, part in owned]),
    )
