"""Scoring surface labels against those that a depth image gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from volparts.common.errors import VolpartsError
from volparts.experiments.evaluation.measured import Measured
from volparts.experiments.evaluation.summary import bootstrap
from volparts.io.photos import Photo
from volparts.model import Model
from volparts.surfaces import NAMES, UNLABELLED, Labelled, true_labels

COMMON = 0.02  # the share of the patches from which a label counts in the mean recall


class SurfaceScore(NamedTuple):
    confusion: Int[np.ndarray, "6 6"]  # of the patches, by true label and then by found one
    flat_ground: float | None  # the share of the ground's pixels, if its plane is known


def score_surfaces(model: Model, pictures: Sequence[Measured]) -> list[SurfaceScore]:
    found = model.label_surfaces([Photo(picture.image, picture.camera, None) for picture in pictures])
    poor_fit = model.labeller().description["poor_fit"]
    return [_score(picture, labelled, poor_fit) for picture, labelled in zip(pictures, found, strict=True)]


def _score(picture: Measured, found: Labelled, poor_fit: float) -> SurfaceScore:
    truth = true_labels(found.patches, picture.depth, picture.camera, poor_fit)
    confusion = np.zeros((len(NAMES),) * 2, int)
    np.add.at(confusion, (truth[truth != UNLABELLED], found.labels[truth != UNLABELLED]), 1)
    if picture.ground is None or not picture.ground.any():
        return SurfaceScore(confusion, None)
    return SurfaceScore(confusion, float((found.picture(picture.image.size)[picture.ground] == 0).mean()))


def summarise_surfaces(scores: Sequence[SurfaceScore]) -> dict[str, Any]:
    if not (confusion := np.sum([score.confusion for score in scores], 0)).any():
        raise VolpartsError("no patch got a label from its depth: check depth_scale, K and the masks")
    shares = confusion.sum(1) / confusion.sum()
    recalls = confusion.diagonal() / confusion.sum(1).clip(1)

    def headline(chosen: Sequence[SurfaceScore]) -> dict[str, float]:
        counts = sum(score.confusion for score in chosen)
        flat = [score.flat_ground for score in chosen]
        assert isinstance(counts, np.ndarray)
        metrics = {
            "accuracy": np.trace(counts) / max(counts.sum(), 1),
            "mean_recall": (counts.diagonal() / counts.sum(1).clip(1))[shares >= COMMON].mean(),
            "majority_baseline": counts.sum(1).max() / max(counts.sum(), 1),
        }
        known = [share for share in flat if share is not None]
        return metrics | ({"flat_ground": float(np.mean(known))} if known else {})

    return {
        "images": len(scores),
        "patches": int(confusion.sum()),
        **headline(scores),
        "intervals": bootstrap(headline, scores),
        "shares": dict(zip(NAMES, shares, strict=True)),
        "recalls": dict(zip(NAMES, recalls, strict=True)),
        "confusion": {
            name: dict(zip(NAMES, row, strict=True)) for name, row in zip(NAMES, confusion.tolist(), strict=True)
        },
    }
