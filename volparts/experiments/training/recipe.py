"""`task=all`: every shipped weight. Each stage is a run of its own under `output/stages`, and resumes as one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from volparts.common.files import file_digest
from volparts.common.outputs import write_output, write_together
from volparts.common.paths import INDEX, checkpoint_folder
from volparts.config.training import TrainConfig
from volparts.cues.backbone import locate_backbone
from volparts.experiments.training.cues.train import train_cues
from volparts.experiments.training.run import Run
from volparts.experiments.training.tasks import METRICS, train
from volparts.io.formats import json_bytes, read_json
from volparts.vocabulary import definitions_of, load_vocabulary


def train_all(config: TrainConfig) -> Path:
    """Write `model` and `classic`. The cue network is that of `checkpoint`, if one is given."""
    run = Run.of(config)
    given = config.checkpoint and checkpoint_folder(config.checkpoint, "learned")
    locate_backbone(config.backbone)  # fail before anything is written
    volumes = definitions_of(load_vocabulary(config.vocabulary))
    run.claim_output({"volumes": volumes, "checkpoint": given and file_digest(given / INDEX)})

    def stage(name: str, start: Path | None, **changes: Any) -> Path:
        print(f"Stage {name}", flush=True)
        folder = train(
            replace(
                config, output=str(run.output / "stages" / name), checkpoint=str(start) if start else None, **changes
            )
        )
        run.wait_for_ranks()
        return folder

    parts = stage("parts", given or _cue_rounds(run), task="parts")
    learned = stage("surfaces", parts, task="surfaces")

    # Classic cues know no objects, and serve only for plain photos.
    recipe = config.recipe
    most = config.recipe.classic_scenes
    paper = replace(config.surfaces, features="paper", superpixels="colour", scenes=min(config.surfaces.scenes, most))
    changes = {
        "cues": "classic",
        "crf": replace(
            config.crf, objective="joint", scenes=min(config.crf.scenes, most), calibration_scenes=0, compounds=False
        ),
        "inference": replace(config.inference, threshold=recipe.classic_threshold, tolerance=recipe.classic_tolerance),
        "surfaces": paper,
    }
    classic_parts = stage("classic_parts", None, task="parts", **changes)
    classic = stage("classic_surfaces", classic_parts, task="surfaces", **changes)

    if run.rank.number == 0:
        for name, folder in (("model", learned), ("classic", classic)):
            files = [INDEX, *(f"{stem}.safetensors" for stem in read_json(folder / INDEX)["files"])]
            write_together(run.output / name / INDEX, {file: (folder / file).read_bytes() for file in files})
        metrics = read_json(learned.parent / METRICS) | read_json(parts.parent / METRICS)
        write_output(run.output / METRICS, json_bytes(metrics))
    return run.output / "model"


def _cue_rounds(run: Run) -> Path:
    """Train the cue network, and return the folder of its last round."""
    config = run.config
    network = None
    for number in range(1, config.recipe.cue_rounds + 1):
        print(f"Stage cues_{number}", flush=True)
        rate = config.cue_network.learning_rate * (config.recipe.later_rate if network else 1)
        schedule = replace(config.cue_network, further=bool(network), learning_rate=rate)
        output = run.output / "stages" / f"cues_{number}"
        network = train_cues(replace(run, config=replace(config, cue_network=schedule), output=output), network)
    return output / "cues"
