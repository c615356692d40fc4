"""Making a photo's survey: from its cues, and from any depth image, ground or earlier scene that was given."""

import numpy as np

from volparts.cues import Cues
from volparts.cues.crops import Crop
from volparts.placement.given import Given
from volparts.placement.ground import Horizon
from volparts.placement.projection import project_parts
from volparts.placement.sensor import with_sensor
from volparts.placement.survey import Survey
from volparts.scene import Scene

FLOOR = 0.01  # the share of a photo that its ground must cover
UNSEEN_SPREAD = 0.3  # of the log height over a ground that the user knows of, but that is not in view


def survey_photo(overview: Crop, cues: Cues[np.ndarray], sees_depth: bool, given: Given) -> Survey:
    survey = Survey.of(overview, cues, sees_depth)
    if given.up is not None:
        survey = survey._replace(horizon=Horizon(given.up, 0.0))
    if given.depth is not None:
        survey = with_sensor(survey, overview.window, given.depth, given.height)
    if survey.horizon.height is None:
        survey = survey._replace(horizon=_seen_horizon(survey, has_ground=given.height is not None))
    if given.start:
        survey = _brought_to(given.start, survey)
    return survey if given.wants_everything else survey._replace(asked_for=())


def _seen_horizon(survey: Survey, has_ground: bool) -> Horizon:
    """Find the camera's height by the depth of the ground, or else by that of the lowest solids."""
    below = -survey.points() @ survey.horizon.up
    is_shown = survey.on_ground.mean() >= FLOOR
    if is_shown and survey.sees_depth:
        # The cue knows the ground's depth best near the things that stand on it.
        spreads = survey.distance_spread[survey.on_ground]
        surest = spreads <= np.quantile(spreads, 0.3)
        height = np.median(below[survey.on_ground][surest])
        spread = spreads[surest].mean()
    elif (is_shown or has_ground) and survey.objects.any():
        height = np.quantile(below[survey.objects > 0], 0.99)
        # Where nothing has a depth, the ground's is the unit.
        spread = UNSEEN_SPREAD if survey.sees_depth or survey.in_metres else 0
    else:
        return survey.horizon
    return survey.horizon._replace(height=float(height), height_spread=float(spread)) if height > 0 else survey.horizon


def _brought_to(start: Scene, survey: Survey) -> Survey:
    """Give a survey the units and the ground of an earlier scene of its photo."""
    _, depth = project_parts(start.parts, start.volumes, survey.camera)
    covered = np.isfinite(depth)
    if survey.in_metres:
        scaled = survey
    elif covered.any():
        scaled = survey.rescaled(survey.objects[covered], depth[covered] / survey.depth[covered])
    elif start.ground and survey.horizon.height:
        scaled = survey.rescaled(np.zeros(1, int), np.array([start.ground.height / survey.horizon.height]))
    else:
        scaled = survey
    if start.ground:
        return scaled._replace(horizon=Horizon(start.ground.normal, 0.0, start.ground.height))
    return scaled._replace(horizon=Horizon(survey.horizon.up, survey.horizon.up_spread))
