"""From one picture's marginals to its detections: where the CRF believes a part to be, and which volumes it may be.

Near-duplicate candidates split a part's probability, so a detection sums them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from volparts.crf.graph import COMPETING, FaceGraph
from volparts.cues.prompts import CropPrompt
from volparts.faces import Cycles
from volparts.vocabulary import Labels

SAME_PART = 0.5  # IoU above which two candidates are readings of one part, and so exclude each other
NEGLIGIBLE = 0.001
LIKELY = 0.01  # the probability from which a volume is fitted
LEAST_PROBABILITY = 1e-9  # the least probability of what is pointed out
SHARPNESS = 12  # the power of a group's agreement with a prompt that counts as the prompt's likelihood


class Detection(NamedTuple):
    # The group and the label to fit for each likely volume, the most probable first.
    candidates: Int[np.ndarray, "volumes 2"]
    summed: Int[np.ndarray, "m 2"]  # the groups and labels whose marginals make up its probabilities
    weights: Float[np.ndarray, " m"]  # of those


class Beliefs:
    """What the CRF makes of one picture."""

    def __init__(self, marginals: Float[np.ndarray, "groups labels"], graph: FaceGraph, labels: Labels) -> None:
        self.marginals = marginals
        self.graph = graph
        self.uses = graph.uses()
        self.volumes = labels.volume_numbers[graph.orders() - 1]
        self.names = list(labels.vocabulary)

    def detect(self, best: Bool[np.ndarray, "groups labels"], threshold: float) -> list[Detection]:
        """List the detections that reach `threshold`: from the `best` labeling, then from what it leaves free."""
        groups, labels = (self.marginals > NEGLIGIBLE).nonzero()
        probability = self.marginals[groups, labels]
        same_part, clashing = self._overlaps(groups)
        by_volume = probability[:, None] * (self.volumes[groups, labels, None] == np.arange(len(self.names)))
        detections = []
        taken = np.zeros(len(groups), bool)
        pairs = np.c_[groups, labels]
        for seed in np.argsort(-probability - best[groups, labels], stable=True):
            if taken[seed] or probability @ same_part[seed] < threshold:
                continue
            here = by_volume * same_part[seed, :, None]
            winners = here.argmax(0)[_likely(here.sum(0))]
            if not taken[winners[0]]:
                taken |= clashing[winners[0]] | same_part[seed]
                detections.append(Detection(pairs[winners], pairs[same_part[seed]], np.ones(same_part[seed].sum())))
        return detections

    def pointed_out(
        self, prompt: CropPrompt, faces: Cycles, foreground: Float[np.ndarray, " faces"], volume: str | None
    ) -> Detection:
        """Find the detection that agrees best with a prompt, however improbable.

        `volume` is always among its candidates.
        """
        # The CRF has seen only faces in the foreground, and overrates others.
        credibility = (2 * foreground[self.graph.faces()].min(1)).clip(None, 1)
        marginals = self.marginals * credibility[:, None].astype(float)
        likelihood = self._agreement(prompt, faces).clip(1e-9) ** SHARPNESS
        posterior = marginals.clip(LEAST_PROBABILITY) * likelihood[:, None]

        # Each group's best label for each volume, and its score. The best group says where the part is.
        is_of_volume = self.volumes[..., None] == np.arange(len(self.names))
        by_volume = posterior[..., None] * is_of_volume
        scores = by_volume.max(1)
        labels = by_volume.argmax(1)
        same_part, _ = self._overlaps(np.arange(len(marginals)))
        here = same_part[scores.sum(1).argmax()]

        totals = (marginals[here, :, None] * is_of_volume[here]).sum((0, 1))
        has_candidate = scores.any(0)
        likely = _likely(np.where(has_candidate, totals, -np.finfo(float).tiny))
        if volume is not None and self.names.index(volume) not in likely:
            likely = np.append(likely, self.names.index(volume))
        # A volume that has no candidate here, for lack of a label with that many faces, takes its best one nearby.
        groups = np.where(here[:, None], scores, scores * LEAST_PROBABILITY**2).argmax(0)[likely]
        summed = np.argwhere(here[:, None] & (self.volumes >= 0))
        return Detection(np.c_[groups, labels[groups, likely]], summed, credibility[summed[:, 0]])

    def _agreement(self, prompt: CropPrompt, faces: Cycles) -> Float[np.ndarray, " groups"]:
        """Say from 0 to 1 whether each group holds the point, or give its IoU with the box or the mask."""
        if prompt.kind == "box":
            pixels = np.argwhere(prompt.mask)
            cycles = faces.points[self.graph.faces()].reshape(len(self.uses), -1)
            low = pixels.min(0) - 0.5
            high = pixels.max(0) + 0.5
            points = np.stack([cycles.imag, cycles.real], 2)
            shared = (np.minimum(points.max(1), high) - np.maximum(points.min(1), low)).clip(0).prod(1)
            return shared / ((high - low).prod() + np.ptp(points, axis=1).prod(1) - shared)
        shared = self.uses @ faces.areas_within(prompt.mask)
        areas = self.uses @ self.graph.shared.diagonal()
        return 1.0 * (shared > 0) if prompt.kind == "point" else shared / (areas + prompt.mask.sum() - shared)

    def _overlaps(self, groups: Int[np.ndarray, " c"]) -> tuple[Bool[np.ndarray, "c c"], Bool[np.ndarray, "c c"]]:
        """Say which groups are readings of one part, and which clash."""
        shared = self.uses[groups] @ self.graph.shared @ self.uses[groups].T
        area = shared.diagonal()
        other = shared.diagonal()[:, None]
        return shared > SAME_PART * (area + other - shared), shared > COMPETING * np.minimum(area, other)


def _likely(totals: Float[np.ndarray, " volumes"]) -> Int[np.ndarray, " likely"]:
    """Return the most probable volume, and then the others that are worth fitting."""
    return np.argsort(-totals, stable=True)[: max((totals / max(totals.sum(), 1) >= LIKELY).sum(), 1)]
