"""An inference again, with its discrete choices held. The result is a smooth function of the cues and the cameras."""

import torch

from volparts.common.tensors import cat, select
from volparts.components import Checkpoint
from volparts.cues.crops import Looks
from volparts.fitting.problem import follow
from volparts.inference import Inference
from volparts.naming import label_faces, rescored, targets_of
from volparts.placement.layout import Layout
from volparts.placement.named import named_evidence, named_parts


def replay(checkpoint: Checkpoint, chosen: Inference, looks: Looks) -> Inference:
    """Run an inference again, with gradients.

    `looks` are the chosen ones, or those of the same windows on photos that have changed a little. The faces, the ASV
    neighbours, the reported parts, their correspondences and their hypotheses are held. Each optimum then follows its
    evidence to first order, by the implicit function theorem.
    """
    replayed = chosen._replace(looks=looks)
    if chosen.posterior:
        posterior = label_faces(checkpoint, looks, chosen.faces, chosen.posterior.graphs, chosen.posterior.neighbours)
        replayed = replayed._replace(posterior=posterior)
    if chosen.detections:
        candidates, silhouettes, fits = chosen.detections
        targets = targets_of(candidates, silhouettes, looks, chosen.faces, posterior)
        targets = targets._replace(depth=fits.targets.depth)
        optima = fits.optima
        if checkpoint.settings.refinement_steps:
            optima = follow(optima, fits.volumes, fits.targets, targets, checkpoint.settings.fitting)
        fits = rescored(checkpoint, looks, posterior, candidates, optima, fits.volumes, targets)
        replayed = replayed._replace(detections=chosen.detections._replace(fits=fits))
    return replayed._replace(layout=_followed(checkpoint, chosen, replayed))


def _followed(checkpoint: Checkpoint, chosen: Inference, replayed: Inference) -> Layout:
    layout = chosen.layout
    detections = replayed.detections
    ranking = replayed.ranking
    evidence = {name: group.evidence for name, group in layout.groups.items()}
    if lumps := chosen.filled.evidence:
        with torch.no_grad():
            then = lumps.read_cues(chosen.looks, layout.state.log_zoom.exp())
        evidence["approximate"] = lumps.moved(then, lumps.read_cues(replayed.looks, layout.state.log_zoom.exp()))
    if detections and ranking and "named" in evidence:
        evidence["named"] = named = named_evidence(
            detections.fits, ranking, chosen.surveys, checkpoint.settings.fitting
        )
        if layout.problem is None:  # nothing was solved together, so each part is its own fit
            first, last = layout.rows("named")[[0, -1]]
            before, after = (select(layout.state.primitives, rows) for rows in (slice(first), slice(last + 1, None)))
            primitives = cat([before, named_parts(detections.fits, ranking, named).primitives, after])
            return layout._replace(state=layout.state._replace(primitives=primitives))
    if layout.problem is None:
        return layout
    return layout._replace(state=layout.problem.follow(layout.state, [*evidence.values()]))
