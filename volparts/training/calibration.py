"""Fitting the final verdict, by running the whole pipeline on scenes that no other step has learned from."""

from dataclasses import dataclass

import torch
from PIL import Image

from volparts.evaluation.metrics import SAME_BOX, box_iou, projected_box
from volparts.geometry import Camera
from volparts.io.photos import Photo
from volparts.model import Model
from volparts.recover.verdict import UNCORRECTED, log_probabilities, verdict_features
from volparts.synthetic import render_scene
from volparts.training.cache import Record, Records

SIZE = (512, 384)  # larger than the working picture, so that a closer look has something to find
RIDGE = 1.0  # towards the CRF's own probabilities, which a tiny run should keep


@dataclass
class JudgedPlaces:
    model: Model

    def __call__(self, index: int) -> Record:
        vocabulary = self.model.checkpoint.shapes.labels.vocabulary
        scene = render_scene(vocabulary, "validation", index, seed=1, size=SIZE)
        camera = scene.camera if index % 2 else Camera.default(SIZE)
        boxes = [(true.volume, projected_box(true.volume, true.solid, scene.camera)) for true in scene.parts]
        record = {}
        (analysis,) = self.model.analyse([Photo(Image.fromarray(scene.image), camera, None)])
        for number, place in enumerate(place for look in analysis.looks for place in look.contenders):
            found = [(vocabulary[c.part.volume], c.part.solid) for c in place]
            right = [
                any(
                    true is volume and box_iou(box, projected_box(volume, solid, camera)) >= SAME_BOX
                    for true, box in boxes
                )
                for volume, solid in found
            ]
            record[str(number)] = torch.cat([verdict_features(place), torch.tensor(right)[:, None]], 1)
        return record


def fit_verdict(records: Records) -> tuple[float, ...]:
    """Maximum likelihood of which contender, if any, is right in each place."""
    places = [place for index in range(len(records)) for _, place in sorted(records[index].items())]
    start = torch.tensor(UNCORRECTED)
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([weights], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        total = RIDGE * (weights - start).square().sum()
        for place in places:
            right = place[:, -1] > 0
            total = total - log_probabilities(place[:, :-1], weights)[torch.cat([right, ~right.any()[None]])].logsumexp(
                0
            )
        optimiser.zero_grad()
        total.backward()
        return total

    optimiser.step(loss)
    return tuple(weights.tolist())
