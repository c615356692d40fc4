"""The reported parts of a batch of photos, each photo's placed in one scene."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device
from volparts.common.tensors import cat, detached, select, to_numpy
from volparts.config import Settings
from volparts.fitting.solver import Solver
from volparts.fitting.targets import Targets
from volparts.geometry import Primitives
from volparts.placement.constraints import collect
from volparts.placement.contact import occlusions
from volparts.placement.ground import Horizon
from volparts.placement.hulls import Hull
from volparts.placement.objects import Joint, objects_of
from volparts.placement.solver import SceneSolver, State
from volparts.placement.supports import Arrangement, Distances, Occlusion, arrange
from volparts.vocabulary import Volumes
from volparts.vocabulary.tables import unit_mesh


class Reported(NamedTuple):
    """Photo by photo, the most probable first, each at depth 1."""

    photo: Int[np.ndarray, " n"]
    joints: list[Joint]
    primitives: Primitives
    surfaces: Int[Tensor, "n 3"]
    volumes: Volumes
    targets: Targets
    contours: Complex[Tensor, "n 3 points"]  # of their faces
    spreads: Float[np.ndarray, " n"]  # of the log distance that the depth cue gives each


class Known(NamedTuple):
    """Of each photo, before its parts are."""

    horizons: Sequence[Horizon | None]
    focal_spreads: Float[np.ndarray, " photos"]  # 0 where the focal length is given
    in_metres: Bool[np.ndarray, " photos"]


class SceneFit(NamedTuple):
    """The optimum, with all that holds it fixed."""

    solver: SceneSolver
    state: State
    focal_spreads: Float[Tensor, " photos"]
    scales: Float[Tensor, " n"]  # from which it started
    placed: Bool[np.ndarray, " n"]  # else the scale of its object is arbitrary
    ground: Int[np.ndarray, " photos"]  # its node, or -1


class Scenes(NamedTuple):
    primitives: Primitives
    ground: Float[Tensor, "photos 4"]  # its normal and the camera's height; 0 where there is none
    zoom: Float[Tensor, " photos"]  # of the focal length


def place_parts(parts: Reported, known: Known, settings: Settings, held: SceneFit | None) -> tuple[Scenes, SceneFit]:
    """Without metres, a photo's first placed part is at depth 1. So is the first of any object that is not placed."""
    steps, count = settings.scene_steps * bool(settings.refinement_steps), len(parts.photo)
    fit, device = held or _fit(detached(parts), known, settings, steps), parts.surfaces.device
    nodes, log_zoom = fit.state
    if not steps:
        nodes = cat([parts.primitives.scaled(fit.scales), select(nodes, np.s_[count:])])
    elif held or parts.targets.needs_gradients:
        nodes, log_zoom = fit.solver.follow(fit.state, parts.targets)

    firsts = np.full(len(fit.ground), -1)
    firsts[parts.photo[fit.placed][::-1]] = np.flatnonzero(fit.placed)[::-1]
    firsts[known.in_metres] = -1
    depths = functional.pad(nodes.translation[:count, 2], (0, 1), value=1)
    units = depths[
        to_device(np.r_[np.where(fit.placed, firsts[parts.photo], objects_of(count, parts.joints)), firsts], device)
    ]
    up, point = select((nodes.rotation[..., 2], nodes.translation), to_device(fit.ground, device))
    ground = torch.cat([up, (up * point).sum(1, keepdim=True) / -units[count:, None]], 1)
    primitives = select(nodes, np.s_[:count]).scaled(1 / units[:count])
    return Scenes(primitives, ground * to_device(fit.ground[:, None] >= 0, device), log_zoom.exp()), fit


@torch.no_grad()
def _fit(parts: Reported, known: Known, settings: Settings, steps: int) -> SceneFit:
    count, photos, device = len(parts.photo), len(known.horizons), parts.surfaces.device
    # The ground takes the place of the bent volumes' own guess at it.
    solver = Solver(parts.volumes, parts.targets._replace(ground=0 * parts.targets.ground), settings.fitting)
    shown = np.unique(parts.photo).tolist()
    arrangements = _arrangements(parts, known, solver, shown)
    scales = to_device(np.concatenate([arrangement.scales for arrangement in arrangements]), device)

    # Every photo with parts has a node for its ground and one for the anchor, whether it uses them or not.
    planes = [plane for arrangement in arrangements for plane in (arrangement.ground, arrangement.anchor)]
    fields = [
        (p.size, 0.0, 0.0, p.rotation, p.centre) if p else (np.ones(3), 0.0, 0.0, np.eye(3), np.ones(3)) for p in planes
    ]
    nodes = cat(
        [parts.primitives.scaled(scales), Primitives(*(to_device(f, device) for f in zip(*fields, strict=True)))]
    )
    fixed = np.r_[np.zeros(count, bool), [plane is None or number % 2 == 1 for number, plane in enumerate(planes)]]
    constraints = collect([arrangement.ledger for arrangement in arrangements], device)
    photo = np.r_[parts.photo, np.repeat(shown, 2)]
    together = SceneSolver(solver, parts.surfaces, constraints, photo, fixed, known.focal_spreads)
    state, spreads = State(nodes, scales.new_zeros(photos)), to_device(known.focal_spreads, device)
    if steps:
        state, spreads = together.solve(state, steps)
    ground = np.full(photos, -1)
    ground[shown] = [plane.number if plane else -1 for plane in planes[::2]]
    return SceneFit(together, state, spreads, scales, np.concatenate([a.placed for a in arrangements]), ground)


def _arrangements(parts: Reported, known: Known, solver: Solver, photos: list[int]) -> list[Arrangement]:
    count, objects, primitives = len(parts.photo), objects_of(len(parts.photo), parts.joints), parts.primitives
    grounded = np.array([horizon is not None for horizon in known.horizons])[parts.photo]
    pairs = np.argwhere(np.triu((parts.photo[:, None] == parts.photo) & (objects[:, None] != objects) & grounded, 1))
    unit = parts.volumes.table(unit_mesh).vertices
    starts, shown = select(primitives, np.s_[:, None]), solver.shown(parts.surfaces[:, None])
    depths = parts.targets.depth, parts.targets.cue_depth()
    measured, estimated = (None if depth is None else solver.measured_scales(starts, shown, depth) for depth in depths)
    found = occlusions(primitives, parts.volumes, parts.contours, pairs)
    found, volumes, measured, estimated, *fields = to_numpy(
        (
            found,
            parts.volumes.number,
            measured,
            estimated,
            primitives.size,
            *primitives[3:],
            unit,
            primitives.place(unit),
        )
    )
    overlapping, joints = defaultdict[int, list[Occlusion]](list), defaultdict[int, list[Joint]](list)
    places = np.arange(count) - np.searchsorted(parts.photo, parts.photo)  # each part's among those of its photo
    for pair, overlap, ratio, second_in_front in zip(*found or (), strict=True):
        a, b = places[pair].tolist()
        occlusion = Occlusion(b, a, ratio) if second_in_front else Occlusion(a, b, 1 / ratio)
        overlapping[parts.photo[pair[0]]] += [occlusion] * bool(overlap)
    for a, b, touching in parts.joints:
        joints[parts.photo[a]].append(Joint(int(places[a]), int(places[b]), touching))

    def arranged(place: int, photo: int) -> Arrangement:
        rows = range(*np.searchsorted(parts.photo, [photo, photo + 1]))
        hulls = [
            Hull(n, parts.volumes.choices[volumes[n]], *(field[n].astype(float) for field in fields)) for n in rows
        ]
        distances = None
        if known.in_metres[photo]:
            distances = Distances(measured[rows, 0], None)
        elif estimated is not None:
            distances = Distances(estimated[rows, 0], parts.spreads[rows])
        return arrange(
            hulls,
            joints[photo],
            overlapping[photo],
            distances,
            known.horizons[photo],
            (count + 2 * place, count + 2 * place + 1),
        )

    return [arranged(place, photo) for place, photo in enumerate(photos)]
