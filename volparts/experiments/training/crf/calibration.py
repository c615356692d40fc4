"""Fitting the rescoring, by running the whole pipeline on scenes that no other step has learned from."""

from dataclasses import dataclass, replace

import torch
from torch.nn.utils.rnn import pad_sequence

from volparts.common.tensors import moved, select
from volparts.data.cache import Sample, Samples, read_sample
from volparts.experiments.evaluation import Rendered
from volparts.experiments.evaluation.matching import SAME_BOX, match, projected_box
from volparts.experiments.training.run import Run
from volparts.fitting.rescoring import Weights, log_probabilities
from volparts.model import Model

RIDGE = 1.0  # towards the CRF's own probabilities, which a tiny run should keep


def calibrate(run: Run, model: Model) -> Weights:
    if not model.checkpoint.settings.refinement_steps:
        return Weights()
    named_only = replace(model.checkpoint.settings, approximate=False, scene_steps=0)
    model = Model(replace(model.checkpoint, settings=named_only), model.front_end)
    # These follow from this run's own weights, so they stay in its folder.
    scenes = Samples(
        run.output / "training" / "calibration", run.config.crf.calibration_scenes, JudgedDetections(model)
    )
    return fit_rescoring(
        [*map(read_sample, scenes.prepare("Fitting parts to calibrate their probabilities", run.workers))]
    )


@dataclass
class JudgedDetections:
    """For each detection in a scene, its candidates' features, and in a last column whether each is right."""

    model: Model

    def __call__(self, index: int) -> Sample:
        vocabulary = self.model.checkpoint.aspects.labels.vocabulary
        truth = Rendered(camera_known=bool(index % 2), seed=1).scene(vocabulary, index, "validation")
        inference = self.model.infer([truth.photo])
        wanted = [(part.volumes, part.box) for part in truth.parts]
        sample: Sample = {}
        if not inference.detections:
            return sample
        candidates = inference.detections.candidates
        fits = moved(inference.detections.fits, "cpu")
        volumes = [[*vocabulary.values()][number] for number in candidates.volume]
        camera = inference.looks.cameras.each[0]  # its focal length may have been estimated
        boxes = [projected_box(volume, select(fits.primitives, n), camera) for n, volume in enumerate(volumes)]
        right = torch.tensor(
            [bool(match([volume.name], [box], wanted, SAME_BOX)) for volume, box in zip(volumes, boxes, strict=True)]
        )
        for number, rivals in enumerate(torch.from_numpy(candidates.table)):
            sample[str(number)] = torch.cat([fits.features[number], right[rivals, None]], 1)[rivals >= 0]
        return sample


def fit_rescoring(samples: list[Sample]) -> Weights:
    """Maximise the likelihood of which candidate, if any, is right in each detection."""
    if not (detections := [rows for sample in samples for _, rows in sorted(sample.items())]):
        return Weights()
    table = pad_sequence(detections, batch_first=True, padding_value=-1)
    valid = table[..., -1] >= 0
    right = table[..., -1] > 0
    outcomes = torch.cat([right, ~right.any(1, keepdim=True)], 1)
    start = torch.tensor(Weights())
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([weights], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        chances = log_probabilities(table[..., :-1], valid, weights).masked_fill(~outcomes, -torch.inf)
        total = RIDGE * (weights - start).square().sum() - chances.logsumexp(1).sum()
        optimiser.zero_grad()
        total.backward()
        return total

    optimiser.step(loss)
    return Weights(*weights.tolist())
