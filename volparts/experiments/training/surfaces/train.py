"""Training the surface labeller by conditional likelihood."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import lightning
import torch
from jaxtyping import Float
from torch import Tensor

from volparts.common.errors import VolpartsError
from volparts.components import Checkpoint
from volparts.crf.labelings import IMPOSSIBLE
from volparts.data import manifests
from volparts.data.cache import Sample, Samples, cache_folder, read_sample
from volparts.experiments.evaluation.measured import Measured
from volparts.experiments.training.cues.cached import Front, weights_digest
from volparts.experiments.training.loop import Batches, Task, fit
from volparts.experiments.training.run import Run
from volparts.experiments.training.sources import RENDERED, records_digest
from volparts.experiments.training.surfaces.data import Graph, LabelledPatches, read_record
from volparts.surfaces import NAMES, UNLABELLED, Describer, Labeller
from volparts.vocabulary import Vocabulary, definitions_of

GRIDS = 3  # of patches on each training photo, since a measured label depends much on where its patch lies
TOKEN_RIDGE = 0.25  # beside that on the other features
SIDE = 448  # at most, of the networks' picture. A label depends on scale, so they see a photo nearly as its patches do


class SurfaceModule(Task):
    def __init__(self, labeller: Labeller, patches: int, pictures: int) -> None:
        super().__init__()
        self.labeller = labeller
        self.patches = patches
        self.pictures = pictures

    @staticmethod
    def collate(records: list[Sample]) -> tuple[Graph, int]:
        return Graph.cat(records), len(records)

    def training_step(self, shared: tuple[tuple[Graph, int], float]) -> Tensor:
        named, tokens = self.labeller.linear.tensor_split([self.labeller.multiplied])
        squares = self.labeller.products.square().sum() + named.square().sum() + TOKEN_RIDGE * tokens.square().sum()
        loss = shared[1] * self._loss(*shared[0]) + self.labeller.description["ridge"] * squares / self.patches
        self.record("train_loss", loss)
        return loss

    def validation_step(self, shared: tuple[tuple[Graph, int], float], _: int) -> None:
        self.record("val_loss", shared[1] * self._loss(*shared[0]))

    def configure_optimizers(self) -> Any:
        optimiser = torch.optim.Adam(self.parameters(), self.labeller.description["learning_rate"])
        return [optimiser], [self.schedule(optimiser)]

    def _loss(self, graph: Graph, pictures: int) -> Float[Tensor, ""]:
        """Return the loss for each labelled patch. The unlabelled ones are summed out."""
        free = self.labeller(graph.features, graph.edges)
        labels = graph.labels[:, None]
        wrong = (labels != UNLABELLED) & (labels != torch.arange(len(NAMES), device=labels.device))
        clamped = replace(free, unary=free.unary.masked_fill(wrong, IMPOSSIBLE))
        return (free.log_partition() - clamped.log_partition()) * self.pictures / (pictures * self.patches)


def train_surfaces(
    run: Run,
    vocabulary: Vocabulary,
    front: Front,
    photos: Sequence[list[manifests.Record]],
    base: Checkpoint,
) -> tuple[Labeller, dict[str, Any]]:
    """Train a labeller for the cues of `base`, and return it with its validation loss."""
    config = run.config.surfaces
    has_curvatures = bool(base.cue_network and base.cue_network.decoder.solids)
    network = base.surfaces.describer.network if base.surfaces and not has_curvatures else None
    relief = config.features == "cues" and (has_curvatures or network is not None)
    network = network if relief else None
    description = asdict(config) | {"side": SIDE, "relief": relief}
    if not relief or photos[0]:  # these make up for the gap between rendered and real, which photos close better
        description |= {"network_share": 0.0, "part_weights": {}}
    describer = Describer(description, network)
    splits = []
    seen_with = {key: description[key] for key in ("superpixels", "features", "poor_fit", "side")}
    seen_with |= {"cues": front.key, "network": weights_digest(network)}
    copies = 2 * (GRIDS if config.superpixels == "edges" else 1)  # of each training photo
    for stream, scenes, records in zip(
        ("parts", "validation"), (config.scenes, config.validation_scenes), photos, strict=True
    ):
        folder = cache_folder(run.cache, "surfaces", stream=stream, volumes=definitions_of(vocabulary), **seen_with)
        count = scenes * (RENDERED in run.config.data)
        still_lifes = partial(Measured.of, vocabulary, stream)
        rendered = Samples(folder, count, LabelledPatches(still_lifes, count, front.direct, describer))
        folder = cache_folder(run.cache, "surfaces", photos=records_digest(records), **seen_with)
        measured = Samples(
            folder,
            len(records) * (copies if stream == "parts" else 1),
            LabelledPatches(partial(read_record, records), len(records), front.direct, describer),
        )
        splits.append(
            [
                path
                for source in (measured, rendered)
                for path in source.prepare(f"Labelling patches ({stream})", run.workers)
            ]
        )
    training, validation = (Graph.cat([read_sample(path) for path in paths]) for paths in splits)
    labelled = training.labels != UNLABELLED
    if not labelled.any() or (validation.labels == UNLABELLED).all():
        raise VolpartsError("no patch got a label from its depth: check depth_scale, K and the masks")

    lightning.seed_everything(run.config.seed, verbose=False)
    labeller = Labeller(
        description | {"width": training.features.shape[1], "data": run.recipe["data"], "seed": run.config.seed},
        network,
    )
    labeller.standardise(training.features[labelled])
    shares = (training.labels[labelled].bincount(minlength=len(NAMES)) + 1) / labelled.sum()
    labeller.balance.copy_(-config.balance * shares.log())
    labeller.bias.data = shares.log()
    batches = [Batches([paths], config.batch, run.config.seed) for paths in splits]
    metrics = fit(run, "surfaces", SurfaceModule(labeller, int(labelled.sum()), len(splits[0])), batches, config.epochs)
    return labeller.cpu().eval(), metrics
