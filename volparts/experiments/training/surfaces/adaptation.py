"""Adapting the curvature network to photos with measured depth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from volparts.cues import FrontEnd, working_view
from volparts.cues.backbone import quantised
from volparts.data import manifests
from volparts.data.cache import Sample, Samples, cache_folder
from volparts.experiments.evaluation.measured import Measured
from volparts.experiments.training.cues.front import Front
from volparts.experiments.training.cues.map_task import MapTask
from volparts.experiments.training.loop import Batches, fit
from volparts.experiments.training.run import Run
from volparts.experiments.training.sources import RENDERED, records_digest
from volparts.surfaces import UNLABELLED, CurvatureNetwork, Patches, true_labels
from volparts.surfaces.describer import viewing_side
from volparts.surfaces.network import STRIDE

SIDE = 224
EPOCHS, BATCH, LEARNING_RATE = 3, 12, 0.0005


@dataclass
class Crops:
    """Random squares round the measured pixels of each photo in turn, with the true labels of their patches."""

    records: Sequence[manifests.Record]
    front_end: FrontEnd
    settings: dict[str, Any]

    def __call__(self, index: int) -> Sample:
        rng, photo = np.random.default_rng(index), Measured.read(self.records[index % len(self.records)])
        photo, size = photo.mirrored() if rng.random() < 0.5 else photo, photo.image.size
        zoom = viewing_side(size, self.settings["side"]) / np.sqrt(np.prod(size)) * np.exp(rng.uniform(-0.2, 0.25))
        side, readings = max(round(SIDE / zoom), 1), np.argwhere(photo.depth.T > 0)
        corner = (rng.choice(readings) if len(readings) else 0) - side * rng.uniform(0.25, 0.75, 2)
        slack = np.array(size) - side
        left, top = corner.clip(slack.clip(max=0), slack.clip(0)).astype(int).tolist()
        image, camera, depth, _ = photo.square(left, top, side)

        view = working_view(image, camera, SIDE)
        (cues,) = self.front_end([view])
        assert cues.tokens is not None
        patches = Patches.by_edges(cues.edges.numpy(), image.size)
        labels = true_labels(patches, depth, camera, self.settings["poor_fit"])
        return {
            "image": torch.from_numpy(view.image).permute(2, 0, 1),
            "tokens": quantised(cues.tokens),
            "labels": torch.from_numpy(labels[patches.resized((SIDE // STRIDE, SIDE // STRIDE)).picture]),
        }


class AdaptationModule(MapTask):
    def __init__(self, network: CurvatureNetwork, learning_rate: float) -> None:
        super().__init__(learning_rate)
        self.network = network
        self.keep_start()

    def losses(self, batch: Sample) -> dict[str, Tensor]:
        self.network.eval()  # a few photos would skew its batch statistics
        found, labels = self.predict(self.network, batch["image"] / 255, batch["tokens"]).labels, batch["labels"]
        entropy = functional.cross_entropy(found, labels, ignore_index=UNLABELLED, reduction="sum")
        return {"labels": entropy / (labels != UNLABELLED).sum().clamp_min(1)}


def adapt(
    run: Run,
    network: CurvatureNetwork,
    front: Front,
    photos: Sequence[list[manifests.Record]],
    settings: dict[str, Any],
) -> CurvatureNetwork:
    """`photos` holds those to learn from, then those on which the loss is only reported."""
    seen_with = {"side": settings["side"], "poor_fit": settings["poor_fit"], "cues": front.key}
    batches, seed = [], run.config.seed
    reported = photos[1] or photos[0]
    for records, count in [(photos[0], settings["crops"]), (reported, len(reported))]:
        folder = cache_folder(run.cache, "crops", photos=records_digest(records), **seen_with)
        crops = Samples(folder, count, Crops(records, front.direct, settings))
        batches.append(Batches([crops.prepare("Cropping photos", run.workers)], BATCH, seed))
    lightning.seed_everything(seed, verbose=False)
    fit(run, "adaptation", AdaptationModule(network.train(), LEARNING_RATE), batches, EPOCHS)
    network.description.setdefault("adapted_to", []).extend(name for name in run.recipe["data"] if name != RENDERED)
    return network.half().float().eval()  # as it will be stored
