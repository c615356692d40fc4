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
from volparts.experiments.training.cues.front import Front, weights_digest
from volparts.experiments.training.cues.train import train_cues
from volparts.experiments.training.run import Run, set_name
from volparts.experiments.training.sources import RENDERED, read_splits, records_digest
from volparts.experiments.training.surfaces.curvature import train_curvature
from volparts.experiments.training.surfaces.train import train_surfaces
from volparts.fitting.rescoring import Weights
from volparts.geometry.rendering import choose_renderer
from volparts.io import checkpoints
from volparts.io.formats import json_bytes
from volparts.model import Model, checked_backbone
from volparts.surfaces import CurvatureNetwork
from volparts.vocabulary import definitions_of, load_vocabulary

METRICS = "metrics.json"  # written last, so it marks a finished run


def train(config: TrainConfig) -> Path:
    """Returns the folder of the trained model."""
    run = Run.of(config)
    if config.cues == "learned":
        locate_backbone(config.backbone)  # fail before anything is written
    {"surfaces": _surfaces, "solids": _solids}.get(config.task, _parts)(run)
    return run.output / "model"


def _parts(run: Run) -> None:
    """`task=cues` trains a cue network first."""
    config, network, labeller = run.config, None, None
    settings = config.settings
    vocabulary, renderer = load_vocabulary(config.vocabulary), choose_renderer(config.renderer, run.device)
    base = checkpoint_folder(config.checkpoint, config.cues)
    if config.cues == "learned" and (config.task == "parts" or config.cue_network.further):
        network = checkpoints.load_cue_network(base)
        checked_backbone(network, config.backbone)
    if config.task == "parts":
        labeller = checkpoints.load_labeller(base)
        same_cues = network and config.crf.objective != "end_to_end"
        if labeller and not same_cues and labeller.description["features"] == "cues":
            labeller = None
    if config.features.surfaces and not labeller:
        raise VolpartsError(
            "features.surfaces needs a checkpoint with a surface labeller: train one with task=surfaces"
        )
    photos = read_splits(config.data, teaches_parts, "a posed part or face polygons")
    tests = {set_name(path): read_manifest(Path(path).expanduser(), labels=True) for path in config.test}
    if len({*tests, RENDERED, "validation"}) < len(config.test) + 2:
        raise VolpartsError("the manifests of `test` need different names, and none may be rendered or validation")
    check_volumes([record for records in photos for record in records], vocabulary)
    used = labeller if config.features.surfaces else None
    inputs = {"volumes": definitions_of(vocabulary), "cues": weights_digest(network.decoder if network else None)}
    run.claim_output(
        inputs | {"labeller": weights_digest(used), "photos": [*map(records_digest, [*photos, *tests.values()])]}
    )
    if (run.output / METRICS).exists() and (run.output / "model" / INDEX).exists():
        return

    network = train_cues(run, network) if config.task == "cues" else network
    front, (aspects, aspects_key) = Front.of(run, network), prepare_aspects(run, vocabulary, renderer)
    potentials, validation = train_parts(run, aspects, aspects_key, front, settings, photos, used)
    if run.rank.number == 0:
        checkpoint = Checkpoint(aspects, potentials, network, settings, Weights(), run.recipe, labeller)
        # Cues are cached under their network's weights, which may have changed.
        model = Model(checkpoint, Front.of(run, network).cached).to(run.device)
        checkpoint.calibration = calibrate(run, model)
        checkpoints.save_checkpoint(checkpoint, run.output / "model")
        metrics = {"validation": validation} | _test(model, config.crf.test_scenes, tests)
        write_output(run.output / METRICS, json_bytes(metrics))


def _solids(run: Run) -> None:
    """The new model is the checkpoint with its cue network's branch for solids trained further, or added."""
    folder = checkpoint_folder(run.config.checkpoint, "learned")
    base, start = checkpoints.load_checkpoint(folder), checkpoints.load_cue_network(folder)
    if not start.decoder.sees_scenes:
        raise VolpartsError(f"the cue network of {folder} knows no objects: use task=cues cue_network.further=true")
    checked_backbone(start, run.config.backbone)
    run.claim_output({"checkpoint": file_digest(folder / INDEX)})
    if (run.output / METRICS).exists() and (run.output / "model" / INDEX).exists():
        return
    network = train_cues(run, start)
    if run.rank.number == 0:
        checkpoints.save_checkpoint(replace(base, cue_network=network), run.output / "model")
        write_output(run.output / METRICS, json_bytes({"validation": network.description["metrics"]}))


def _surfaces(run: Run) -> None:
    """The new model is the checkpoint with this labeller."""
    config, vocabulary = run.config, load_vocabulary(run.config.vocabulary)
    folder = checkpoint_folder(config.checkpoint, config.cues)
    base = checkpoints.load_checkpoint(folder)
    if config.surfaces.features == "cues" and not base.cue_network:
        raise VolpartsError("classic cues have no normals: use surfaces.features=paper")
    if "surfaces" not in base.potentials.without:
        raise VolpartsError(f"the CRF of {folder} was trained on its own surface labels: start from another checkpoint")
    photos = read_splits(config.data, lambda record: record.depth is not None, "a depth image")
    network = _curvature_network(base) if config.surfaces.features == "cues" else None
    inputs = {"volumes": definitions_of(vocabulary), "checkpoint": file_digest(folder / INDEX)}
    run.claim_output(inputs | {"network": weights_digest(network), "photos": [*map(records_digest, photos)]})
    if (run.output / METRICS).exists() and (run.output / "model" / INDEX).exists():
        return

    if config.curvature_network.train and base.cue_network:
        network = train_curvature(run, vocabulary, base.cue_network)
    front = Front.of(run, base.cue_network)
    labeller, validation = train_surfaces(run, vocabulary, front, photos, network)
    if run.rank.number == 0:
        model = Model(replace(base, surfaces=labeller), front.direct).to(run.device)
        checkpoints.save_checkpoint(model.checkpoint, run.output / "model")
        # Where there are photos to validate on, rendered scenes would only dilute the figures.
        items: Sequence[Record | int] = photos[1] or range(config.surfaces.validation_scenes)
        pictures = (Measured.of(vocabulary, "validation", item) for item in progress(items, "Scoring the labels"))
        summary = summarise_surfaces([score for picture in pictures for score in score_surfaces(model, [picture])])
        write_output(run.output / METRICS, json_bytes({"validation": validation, "surfaces": summary}))
        print(*(f"{key}: {summary[key]:.3f}" for key in summary["intervals"]), sep="\n")


def _curvature_network(base: Checkpoint) -> CurvatureNetwork | None:
    """The checkpoint's own, or else the shipped one, which serves any cue network on the same backbone."""
    stored = base.surfaces.describer.network if base.surfaces else None
    network = stored or checkpoints.load_curvature_network(checkpoint_folder(None, "learned"))
    backbone = base.cue_network and base.cue_network.description["backbone_sha256"]
    return network if network and network.description["backbone_sha256"] == backbone else None


def _test(model: Model, scenes: int, manifests: dict[str, list[Record]]) -> dict[str, Any]:
    vocabulary, metrics = model.checkpoint.aspects.labels.vocabulary, {}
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
