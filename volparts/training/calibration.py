"""Fitting the final verdict, by running the whole pipeline on scenes that no other step has learned from."""

from dataclasses import dataclass

import torch

from volparts.evaluation import Rendered
from volparts.evaluation.matching import SAME_BOX, match, projected_box
from volparts.model import Model
from volparts.recover.verdict import UNCORRECTED, log_probabilities, verdict_features
from volparts.training.cache import Record, Records, read_record
from volparts.training.run import Run

RIDGE = 1.0  # towards the CRF's own probabilities, which a tiny run should keep


def calibrate(run: Run, model: Model) -> tuple[float, ...]:
    if not model.checkpoint.settings.refinement_steps:
        return UNCORRECTED
    # These follow from this run's own weights, so they stay in its folder.
    places = Records(
        run.output / "training" / "calibration", run.config["crf"]["calibration_scenes"], JudgedPlaces(model)
    )
    return fit_verdict(
        [*map(read_record, places.prepare("Fitting parts to calibrate their probabilities", run.workers))]
    )


@dataclass
class JudgedPlaces:
    model: Model

    def __call__(self, index: int) -> Record:
        vocabulary = self.model.checkpoint.shapes.labels.vocabulary
        truth = Rendered(camera_known=bool(index % 2), seed=1).scene(vocabulary, index, "validation")
        (analysis,), wanted = self.model.analyse([truth.photo]), [(part.volumes, part.box) for part in truth.parts]
        record = {}
        for number, place in enumerate(place for look in analysis.survey.looks for place in look.contenders):
            boxes = [projected_box(vocabulary[own.part.volume], own.part.solid, truth.photo.camera) for own in place]
            right = [
                bool(match([own.part.volume], [box], wanted, SAME_BOX)) for own, box in zip(place, boxes, strict=True)
            ]
            record[str(number)] = torch.cat([verdict_features(place), torch.tensor(right)[:, None]], 1)
        return record


def fit_verdict(records: list[Record]) -> tuple[float, ...]:
    """Maximum likelihood of which contender, if any, is right in each place."""
    places = [place for record in records for _, place in sorted(record.items())]
    start = torch.tensor(UNCORRECTED)
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([weights], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        total = RIDGE * (weights - start).square().sum()
        for place in places:
            right = place[:, -1] > 0
            outcome = torch.cat([right, ~right.any()[None]])
            total = total - log_probabilities(place[:, :-1], weights)[outcome].logsumexp(0)
        optimiser.zero_grad()
        total.backward()
        return total

    optimiser.step(loss)
    return tuple(weights.tolist())
