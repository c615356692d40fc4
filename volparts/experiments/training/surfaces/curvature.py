"""Training the curvature network."""

from dataclasses import asdict

import lightning
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from volparts.components import CueNetwork
from volparts.data.cache import Sample, Samples, cache_folder
from volparts.experiments.training.cues.map_task import MapTask, turning
from volparts.experiments.training.loop import Batches, fit
from volparts.experiments.training.run import Run
from volparts.experiments.training.surfaces.curvature_data import StillLifes
from volparts.model import checked_backbone
from volparts.surfaces.curvature import FLAT, NAMES, label_of
from volparts.surfaces.network import STRONG, CurvatureNetwork
from volparts.vocabulary import Vocabulary, definitions_of

# Floors and walls fill most pictures, and hollows are rare.
WEIGHTS = {"flat": 0.4, "peak": 1.0, "pit": 1.5, "ridge": 1.0, "valley": 1.5, "saddle": 1.5}
APART = 2  # pixels of the maps, over which the normals' turning is compared


class CurvatureModule(MapTask):
    def __init__(self, network: CurvatureNetwork, learning_rate: float) -> None:
        super().__init__(learning_rate)
        self.network = network

    def losses(self, batch: Sample) -> dict[str, Tensor]:
        found = self.predict(self.network, batch["image"] / 255, batch["tokens"])
        normals, curvatures = batch["normals"].float(), batch["curvatures"].float()
        smooth, curvatures = curvatures[:, 0].isfinite(), curvatures.nan_to_num()
        least, most = curvatures.cpu().numpy().swapaxes(0, 1)
        labels = torch.from_numpy(label_of(least, most, FLAT)).to(self.device)
        weight = normals.new_tensor([WEIGHTS[name] for name in NAMES])[labels]
        error, turned = found.normals - normals, _length(turning(normals, APART))
        seen = weight * (_length(normals) > 0.5)
        return {
            "normals": _mean(_length(error), seen),
            "turning": 3 * _mean(_length(turning(error, APART)), seen[..., :-APART, :-APART] * (turned < 0.7)),
            "curvatures": _mean(((found.curvatures - (curvatures / STRONG).tanh()) ** 2).sum(1), weight * smooth),
            "labels": 0.5 * _mean(functional.cross_entropy(found.labels, labels, reduction="none"), weight * smooth),
        }


def train_curvature(run: Run, vocabulary: Vocabulary, cues: CueNetwork) -> CurvatureNetwork:
    """It starts from the cue network's weights, which know the volumes already."""
    config, seed = run.config.curvature_network, run.config.seed
    backbone, checksum = checked_backbone(cues, run.config.backbone), cues.description["backbone_sha256"]
    cache = cache_folder(run.cache, "still-lifes", volumes=definitions_of(vocabulary), backbone=checksum)
    batches = []
    for stream, count in [("cues", config.scenes), ("validation", config.validation_scenes)]:
        scenes = Samples(cache / stream, count, StillLifes(vocabulary, stream, backbone, run.device))
        batches.append(Batches([scenes.prepare(f"Rendering still lifes ({stream})", run.workers)], config.batch, seed))

    lightning.seed_everything(seed, verbose=False)
    network = CurvatureNetwork(cues.description["channels"], cues.description["width"])
    network.load_state_dict(cues.decoder.state_dict(), strict=False)
    metrics = fit(run, "curvature", CurvatureModule(network, config.learning_rate), batches, config.epochs)
    network.description |= {"backbone_sha256": checksum, "config": asdict(config) | {"seed": seed}, "metrics": metrics}
    return network.half().float().eval()  # as it will be stored


def _length(vectors: Float[Tensor, "b c h w"]) -> Float[Tensor, "b h w"]:
    return (vectors.square().sum(1) + 1e-4).sqrt()


def _mean(errors: Float[Tensor, "b h w"], weight: Float[Tensor, "b h w"]) -> Float[Tensor, ""]:
    return (errors * weight).sum() / weight.sum().clamp_min(1)
