"""An inference's parts as they are reported: each photo's in one unit, and each in the pose nearest upright."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.common.host import to_device
from volparts.common.tensors import select
from volparts.inference import Inference
from volparts.placement.table import PartTable
from volparts.vocabulary import symmetry_of
from volparts.vocabulary.symmetry import canonical


class Placed(NamedTuple):
    """The named parts in the order of their ranking, and then the approximate ones."""

    table: PartTable
    approximate: Bool[np.ndarray, " n"]
    at_scale: Bool[np.ndarray, " n"]  # of its scene. Otherwise the first part of its object is at depth 1
    renamed: Int[Tensor, "n s"]  # the index of each of its volume's surfaces in this pose
    probability: Float[Tensor, " n"]  # for an approximate part, that something solid is there
    presence: Float[Tensor, " n"]  # under any name
    cost: Float[Tensor, " n"]
    ground: Float[Tensor, "photos 4"]  # its normal and the camera's height; 0 where there is none
    unit: Float[Tensor, " photos"]  # of the scene, in those of the layout
    zoom: Float[Tensor, " photos"]  # by which the parts correct an estimated focal length


def placed_parts(inference: Inference) -> Placed:
    """Bring an inference's parts to their reported units and poses.

    Without metres or an earlier scene, a photo's first part that is at its scale lies at depth 1.
    """
    layout = inference.layout
    surveys = inference.surveys
    rows = layout.rows("named", "approximate")
    table = layout.table._replace(primitives=layout.state.shifted).take(rows)
    at_scale = layout.placed[rows]
    device = table.device
    planes = layout.planes()

    # Each unit is an entry of `lengths`: 1, a ground's height over that which was given, or a part's depth.
    given_heights = to_device([given.height or 1.0 for given in inference.given], device)
    lengths = torch.cat([planes.new_ones(1), planes[:, 3] / given_heights, table.primitives.translation[:, 2]])
    first_part = 1 + len(surveys)
    units = np.zeros(len(surveys), int)
    has_ground = np.array([survey.horizon.height is not None for survey in surveys])
    for photo, (survey, given) in enumerate(zip(surveys, inference.given, strict=True)):
        if survey.in_metres or (given.start and (given.start.parts or given.start.ground)):
            continue
        if given.height and has_ground[photo]:
            units[photo] = 1 + photo
        elif len(own := np.flatnonzero(at_scale & (table.photo == photo))):
            units[photo] = first_part + own[0]
        else:  # nothing fixes the unit in which a ground could be given
            has_ground[photo] = False
    unit = lengths[to_device(units, device)]
    own_units = lengths[to_device(np.where(at_scale, units[table.photo], first_part + table.first_of_object()), device)]
    primitives, renamed, _ = canonical(table.primitives.scaled(1 / own_units), table.volumes.table(symmetry_of))
    ground = torch.cat([planes[:, :3], planes[:, 3:] / unit[:, None]], 1)
    probability, presence, cost = _beliefs(inference)
    return Placed(
        table=table._replace(primitives=primitives),
        approximate=np.isin(rows, layout.rows("approximate")),
        at_scale=at_scale,
        renamed=renamed,
        probability=probability,
        presence=presence,
        cost=cost,
        ground=ground * (to_device(has_ground[:, None], device) & (planes[:, 3:] > 0)),
        unit=unit,
        zoom=layout.state.log_zoom.exp(),
    )


def _beliefs(inference: Inference) -> Float[Tensor, "3 n"]:
    """Stack the parts' probabilities, presences and costs."""
    log_zoom = inference.layout.state.log_zoom
    columns = [log_zoom.new_zeros(3, 0)]
    if inference.detections and (ranking := inference.ranking):
        candidates, _, fits = inference.detections
        detection = ranking.detection[ranking.reported]
        candidate = ranking.candidate[ranking.reported]
        slot = candidate - candidates.table[detection, 0]
        rows, slots, winners = to_device([detection, slot, candidate], log_zoom.device)
        rivals = fits.probability[rows]
        columns.append(torch.stack([fits.probability[rows, slots], rivals.sum(1), select(fits.optima.cost, winners)]))
    if (evidence := inference.filled.evidence) and (cost := inference.filled.cost) is not None:
        solid = evidence.read_cues(inference.looks, log_zoom.detach().exp()).solid
        solid = solid.masked_fill(evidence.lumps.points.measured, 1).mean(1)
        columns.append(torch.stack([solid, solid, cost]))
    return torch.cat(columns, 1)
