"""Training the part CRF."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import lightning
import torch

from volparts.crf import Potentials
from volparts.errors import VolpartsError
from volparts.io import manifests
from volparts.io.checkpoints import Shapes
from volparts.settings import Settings
from volparts.surfaces import Labeller
from volparts.training.cache import Records, cache_folder, read_record
from volparts.training.fitting import Batches, fit
from volparts.training.front import Front, weights_digest
from volparts.training.part_data import Graphs, collate, usable
from volparts.training.part_module import PartModule
from volparts.training.part_scenes import AnnotatedScenes, RenderedScenes
from volparts.training.run import Run
from volparts.training.shapes import RENDERING
from volparts.training.sources import RENDERED, records_digest
from volparts.vocabulary import definitions_of

SCENE_CODE = (*RENDERING, "synthetic", "training/part_scenes")
PHOTO_CODE = (*SCENE_CODE, "evaluation/labels", "io/photos", "framing", "selection")
GRAPH_CODE = ("faces", "crf", "pipeline", "evaluation/true_faces", "training/truth", "training/part_data")
AFTER_THE_GRAPHS = ("side", "largest_side", "threshold", "refinement_steps")


def teaches_parts(record: manifests.Record) -> bool:
    return any(part.rotation or part.faces for part in record.parts) or (record.complete and not record.parts)


def train_parts(
    run: Run,
    shapes: Shapes,
    shapes_key: str,
    front: Front,
    settings: Settings,
    photos: Sequence[list[manifests.Record]],
    labeller: Labeller | None,
) -> tuple[Potentials, dict[str, float]]:
    """`photos` holds the annotated ones for training, then those for validation."""
    config, vocabulary, mixed = run.config["crf"], shapes.labels.vocabulary, RENDERED in run.config["data"]
    seen_with = {"volumes": definitions_of(vocabulary), "cues": front.key}
    made_with = {key: value for key, value in asdict(settings).items() if key not in AFTER_THE_GRAPHS}
    made_with |= {"shapes": shapes_key, "labeller": weights_digest(labeller)}

    def graphs(scenes: Records, source: Path, description: str) -> list[Path]:
        code = GRAPH_CODE + ("surfaces",) * bool(labeller)
        folder = cache_folder(run.cache, "graphs", code, scenes=source.name, **made_with)
        return Records(folder, len(scenes), Graphs(scenes, shapes, settings, labeller, front.direct)).prepare(
            description, run.workers
        )

    splits = []
    for stream, key, records in zip(("parts", "validation"), ("scenes", "validation_scenes"), photos, strict=True):
        folder = cache_folder(run.cache, "scenes", SCENE_CODE, stream=stream, **seen_with)
        scenes = Records(folder, config[key] * mixed, RenderedScenes(vocabulary, stream, front.direct))
        paths = graphs(scenes, folder, f"Finding faces in rendered scenes ({stream})")
        folder = cache_folder(
            run.cache, "photos", PHOTO_CODE, photos=records_digest(records), side=settings.side, **seen_with
        )
        scenes = Records(folder, len(records), AnnotatedScenes(vocabulary, records, front.direct, settings.side))
        repeats = config["photo_repeats"] if mixed and stream == "parts" else 1
        splits.append(usable(paths + repeats * graphs(scenes, folder, f"Finding faces in photos ({stream})")))
        if not splits[-1][0]:
            raise VolpartsError(f"no face was found in any picture ({stream}): use more, or a higher tolerance")
    (training, survival), (validation, validation_survival) = splits
    print("Share of clearly visible parts with a good candidate:", survival)

    lightning.seed_everything(run.config["seed"], verbose=False)
    without = [group for group, used in run.config["features"].items() if not used]
    module = PartModule(
        Potentials(shapes.labels, config["width"], without), config["learning_rate"], config["objective"] == "joint"
    )
    with torch.no_grad():  # the first data that the potentials see fix how they standardise it
        module.potentials(collate([read_record(path) for path in training[:: -(-len(training) // 300)]]).evidence)
    batches = [Batches([paths], config["batch"], run.config["seed"]) for paths in (training, validation)]
    metrics = fit(run, "parts", module, batches, config["epochs"])
    return module.potentials.eval(), metrics | validation_survival
