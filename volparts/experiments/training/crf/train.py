"""Training the part CRF."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import lightning
import torch
from torch.utils.data import ConcatDataset, Subset

from volparts.common.errors import VolpartsError
from volparts.components import AspectDatabase
from volparts.config import Settings
from volparts.crf import Potentials, feature_names
from volparts.crf.features.faces import PART_TRAITS
from volparts.cues import LearnedCues
from volparts.data import manifests
from volparts.data.cache import Sample, Samples, cache_folder, read_sample
from volparts.data.synthetic.generator import WITHOUT_COMPOUNDS, draw_layout, scene_generator
from volparts.experiments.training.crf.end_to_end import EndToEndModule
from volparts.experiments.training.crf.graphs import Graphs, collate, usable
from volparts.experiments.training.crf.module import PartModule
from volparts.experiments.training.crf.scenes import AnnotatedScenes, RenderedScenes
from volparts.experiments.training.cues.cached import Front
from volparts.experiments.training.loop import Batches, fit
from volparts.experiments.training.run import Run
from volparts.experiments.training.sources import RENDERED, records_digest
from volparts.vocabulary import definitions_of

AFTER_THE_GRAPHS = (
    "side",
    "largest_side",
    "threshold",
    "refinement_steps",
    "scene_steps",
    "fitting",
    "approximate",
    "filling",
    "placement",
)


def teaches_parts(record: manifests.Record) -> bool:
    return any(part.rotation or part.faces for part in record.parts) or (record.complete and not record.parts)


def train_parts(
    run: Run,
    aspects: AspectDatabase,
    aspects_key: str,
    front: Front,
    settings: Settings,
    photos: Sequence[list[manifests.Record]],
) -> tuple[Potentials, dict[str, float]]:
    """Train the potentials, and return them with their validation metrics.

    `photos` holds the annotated ones for training, then those for validation. With `crf.objective=end_to_end`, the
    decoder of `front` is trained in place.
    """
    config = run.config.crf
    vocabulary = aspects.labels.vocabulary
    mixed = RENDERED in run.config.data
    seen_with = {"volumes": definitions_of(vocabulary), "cues": front.key}
    made_with = {key: value for key, value in asdict(settings).items() if key not in AFTER_THE_GRAPHS}
    made_with |= {"shapes": aspects_key, "features": feature_names()}

    def graphs(scenes: Samples, source: Path, description: str) -> list[Path]:
        folder = cache_folder(run.cache, "graphs", scenes=source.name, **made_with)
        return Samples(folder, len(scenes), Graphs(scenes, aspects, settings)).prepare(description, run.workers)

    splits = []
    pictures = list[ConcatDataset[Sample]]()
    for stream, count, records in zip(
        ("parts", "validation"), (config.scenes, config.validation_scenes), photos, strict=True
    ):
        folder = cache_folder(run.cache, "scenes", stream=stream, **seen_with)
        numbers = _scene_numbers(stream, count * mixed, config.compounds)
        rendered = Samples(folder, max(numbers, default=-1) + 1, RenderedScenes(vocabulary, stream, front.direct))
        paths = graphs(rendered, folder, f"Finding faces in rendered scenes ({stream})")
        paths = [paths[number] for number in numbers]
        folder = cache_folder(run.cache, "photos", photos=records_digest(records), side=settings.side, **seen_with)
        scenes = Samples(folder, len(records), AnnotatedScenes(vocabulary, records, front.direct, settings.side))
        repeats = config.photo_repeats if mixed and stream == "parts" else 1
        splits.append(usable(paths + repeats * graphs(scenes, folder, f"Finding faces in photos ({stream})")))
        pictures.append(ConcatDataset([Subset(rendered, numbers), *[scenes] * repeats]))
        if not splits[-1][0]:
            raise VolpartsError(f"no face was found in any picture ({stream}): use more, or a higher tolerance")
    (training, survival), (validation, validation_survival) = splits
    print("Share of clearly visible parts with a good candidate:", survival)

    lightning.seed_everything(run.config.seed, verbose=False)
    without = [group for group, used in asdict(run.config.features).items() if not used]
    known_traits = front.direct.decoder.traits if isinstance(front.direct, LearnedCues) else ()
    without += [trait for trait in PART_TRAITS if trait not in known_traits]
    module = PartModule(
        Potentials(aspects.labels, config.width, feature_names(without)),
        config.learning_rate,
        config.objective != "separate",
    )
    with torch.no_grad():  # the first data that the potentials see fix how they standardise it
        module.potentials(collate([read_sample(path) for path in training[:: -(-len(training) // 300)]]).features)
    batches = [Batches([paths], config.batch, run.config.seed) for paths in (training, validation)]
    metrics = fit(run, "parts", module, batches, config.epochs)
    if config.objective == "end_to_end":
        assert isinstance(front.direct, LearnedCues)
        together = EndToEndModule(front.direct, module.potentials, aspects, settings, config.learning_rate)
        batches = [Batches([range(len(split))], config.batch, run.config.seed, split.__getitem__) for split in pictures]
        metrics = fit(run, "end_to_end", together, batches, 1)
        together.decoder.half().float()  # as it will be stored
    return module.potentials.eval(), metrics | validation_survival


def _scene_numbers(stream: str, count: int, compounds: bool) -> list[int]:
    wanted = (n for n in itertools.count() if compounds or draw_layout(scene_generator(stream, n)) in WITHOUT_COMPOUNDS)
    return list(itertools.islice(wanted, count))
