"""The training tasks, step by step."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from volparts.common.errors import VolpartsError
from volparts.common.files import file_digest
from volparts.common.outputs import write_output
from volparts.common.paths import INDEX, checkpoint_folder
from volparts.common.progress import progress
from volparts.components import Checkpoint
from volparts.config.training import TrainConfig
from volparts.cues.backbone import locate_backbone
from volparts.data.manifests import Record, read_manifest
from volparts.experiments.evaluation import Rendered, annotated_photo, score_photos, summarise
from volparts.experiments.evaluation.labels import check_volumes
from volparts.experiments.evaluation.measured import Measured
from volparts.experiments.evaluation.surfaces import score_surfaces, summarise_surfaces
from volparts.experiments.training.crf.aspects import prepare_aspects
from volparts.experiments.training.crf.calibration import calibrate
from volparts.experiments.training.crf.train import teaches_parts, train_parts
from volparts.experiments.training.cues.cached import Front, weights_digest
from volparts.experiments.training.cues.train import train_cues
from volparts.experiments.training.run import Run, set_name
from volparts.experiments.training.sources import RENDERED, read_splits, records_digest
from volparts.experiments.training.surfaces.train import train_surfaces
from volparts.fitting.rescoring import Weights
from volparts.geometry.rendering import choose_renderer
from volparts.io import checkpoints
from volparts.io.formats import json_bytes
from volparts.model import Model, checked_backbone
from volparts.vocabulary import definitions_of, load_vocabulary

METRICS = "metrics.json"  # written last, so it marks a finished run


def train(config: TrainConfig) -> Path:
    """Run a task, and return the folder of the trained model."""
    run = Run.of(config)
    if config.cues == "learned":
        locate_backbone(config.backbone)  # fail before anything is written
    if config.task == "surfaces":
        _surfaces(run)
    else:
        _parts(run)
    return run.output / "model"


def _parts(run: Run) -> None:
    """`task=cues` trains a cue network first."""
    config = run.config
    settings = config.settings
    vocabulary = load_vocabulary(config.vocabulary)
    renderer = choose_renderer(config.renderer, run.device)
    network = None
    labeller = None
    base = checkpoint_folder(config.checkpoint, config.cues)
    if config.cues == "learned" and (config.task == "parts" or config.cue_network.further):
        network = checkpoints.load_cue_network(base)
        checked_backbone(network, config.backbone)
    if config.task == "parts":
        labeller = checkpoints.load_labeller(base)
        same_cues = network and config.crf.objective != "end_to_end"
        if labeller and not same_cues and labeller.description["features"] == "cues":
            labeller = None
    photos = read_splits(config.data, teaches_parts, "a posed part or face polygons")
    tests = {set_name(path): read_manifest(Path(path).expanduser(), labels=True) for path in config.test}
    if len({*tests, RENDERED, "validation"}) < len(config.test) + 2:
        raise VolpartsError("the manifests of `test` need different names, and none may be rendered or validation")
    check_volumes([record for records in photos for record in records], vocabulary)
    inputs = {
        "volumes": definitions_of(vocabulary),
        "cues": weights_digest(network.decoder if network else None),
        "photos": [*map(records_digest, [*photos, *tests.values()])],
    }
    run.claim_output(inputs)
    if _is_finished(run):
        return

    if config.task == "cues":
        network = train_cues(run, network)
    aspects, aspects_key = prepare_aspects(run, vocabulary, renderer)
    potentials, validation = train_parts(run, aspects, aspects_key, Front.of(run, network), settings, photos)
    if run.rank.number == 0:
        checkpoint = Checkpoint(aspects, potentials, network, settings, Weights(), run.recipe, labeller)
        # Cues are cached under their network's weights, which may have changed.
        model = Model(checkpoint, Front.of(run, network).cached).cpu()
        checkpoint.calibration = calibrate(run, model)
        checkpoints.save_checkpoint(checkpoint, run.output / "model")
        metrics = {"validation": validation} | _test(model.to(run.device), config.crf.test_scenes, tests)
        write_output(run.output / METRICS, json_bytes(metrics))


def _surfaces(run: Run) -> None:
    """The new model is the checkpoint with this labeller."""
    config = run.config
    vocabulary = load_vocabulary(config.vocabulary)
    folder = checkpoint_folder(config.checkpoint, config.cues)
    base = checkpoints.load_checkpoint(folder)
    if config.surfaces.features == "cues" and not base.cue_network:
        raise VolpartsError("classic cues have no normals: use surfaces.features=paper")
    photos = read_splits(config.data, lambda record: record.depth is not None, "a depth image")
    inputs = {"volumes": definitions_of(vocabulary), "checkpoint": file_digest(folder / INDEX)}
    run.claim_output(inputs | {"photos": [*map(records_digest, photos)]})
    if _is_finished(run):
        return

    front = Front.of(run, base.cue_network)
    labeller, validation = train_surfaces(run, vocabulary, front, photos, base)
    if run.rank.number == 0:
        model = Model(replace(base, surfaces=labeller), front.direct).to(run.device)
        checkpoints.save_checkpoint(model.checkpoint, run.output / "model")
        # Where there are photos to validate on, rendered scenes would only dilute the figures.
        items: Sequence[Record | int] = photos[1] or range(config.surfaces.validation_scenes)
        pictures = (Measured.of(vocabulary, "validation", item) for item in progress(items, "Scoring the labels"))
        summary = summarise_surfaces([score for picture in pictures for score in score_surfaces(model, [picture])])
        write_output(run.output / METRICS, json_bytes({"validation": validation, "surfaces": summary}))
        print(*(f"{key}: {summary[key]:.3f}" for key in summary["intervals"]), sep="\n")


def _is_finished(run: Run) -> bool:
    return (run.output / METRICS).exists() and (run.output / "model" / INDEX).exists()


def _test(model: Model, scenes: int, manifests: dict[str, list[Record]]) -> dict[str, Any]:
    vocabulary = model.checkpoint.aspects.labels.vocabulary
    metrics = {}
    sets: dict[str, Sequence[int | Record]] = {RENDERED: range(scenes), **manifests}
    for name, items in sets.items():
        photos = (
            Rendered().scene(vocabulary, item) if isinstance(item, int) else annotated_photo(item, vocabulary)
            for item in progress(items, f"Testing on {name}")
        )
        if scores := list(score_photos(model, photos)):
            metrics[name] = summarise(scores, intervals=False)
            del metrics[name]["curves"]
    return metrics
