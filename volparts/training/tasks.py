"""The training tasks, step by step."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lightning
import safetensors.torch
import torch
from torch.utils.data import DataLoader

from volparts.aspects import sweep_volume
from volparts.asv import build_spaces
from volparts.crf import Potentials
from volparts.cues import FrontEnd
from volparts.cues.backbone import fingerprint, locate_backbone
from volparts.cues.decoder import Decoder
from volparts.errors import VolpartsError
from volparts.io import checkpoints
from volparts.io.checkpoints import INDEX, Checkpoint, CueNetwork, Shapes
from volparts.io.formats import write_json
from volparts.model import Model, front_end_for
from volparts.paths import CHECKPOINTS
from volparts.recover import UNCORRECTED
from volparts.render import choose_renderer, rasterizer
from volparts.settings import Settings
from volparts.training.cache import Records, cache_folder
from volparts.training.calibration import JudgedPlaces, fit_verdict
from volparts.training.cue_data import CueExamples
from volparts.training.cue_module import CueModule, SameSizeBatches
from volparts.training.face_detector import learn_face_detector
from volparts.training.fitting import fit
from volparts.training.part_data import Graphs, SeenScenes, collate, read_examples
from volparts.training.part_module import PartModule
from volparts.training.run import Run
from volparts.vocabulary import Vocabulary, load_vocabulary

# The source that each kind of cached data depends on.
RENDERING = ("geometry", "vocabulary", "render")
CUE_CODE = (*RENDERING, "synthetic", "cues/backbone", "training/cue_data")
SHAPE_CODE = (*RENDERING, "aspects", "asv", "faces/detector", "training/face_detector")
SCENE_CODE = (*RENDERING, "synthetic", "cues", "training/part_data")
GRAPH_CODE = ("faces", "crf", "pipeline", "evaluation/true_faces", "training/truth")


def train(config: dict[str, Any]) -> Path:
    """Returns the folder of the trained model. `task=cues` trains a cue network, and then the CRF that fits it."""
    run = Run.of(config)
    settings = Settings(T=config["T"], **config["inference"])
    vocabulary, renderer = load_vocabulary(config["vocabulary"]), choose_renderer(config["renderer"])
    network = None
    if (config["task"], config["cues"]) == ("parts", "learned"):
        network = checkpoints.load_cue_network(Path(config["checkpoint"] or CHECKPOINTS / "learned").expanduser())
    if config["cues"] == "learned":
        locate_backbone(config["backbone"])  # fail before anything is written
    run.claim_output({"volumes": _definitions(vocabulary), "cue_weights": _digest(network)})

    model = run.output / "model"
    if not (model / INDEX).exists():
        network = train_cues(run) if config["task"] == "cues" else network
        shapes, shapes_key = prepare_shapes(run, vocabulary, renderer)
        front_end = front_end_for(network, config["backbone"], run.device)
        potentials = train_parts(run, shapes, shapes_key, front_end, _digest(network), settings)
        checkpoint = Checkpoint(shapes, potentials, network, settings, UNCORRECTED, run.recipe)
        checkpoint.calibration = calibrate(run, Model(checkpoint, front_end))
        checkpoints.save_checkpoint(checkpoint, model)
    return model


def train_cues(run: Run) -> CueNetwork:
    config, seed, folder = run.config["cue_network"], run.config["seed"], run.output / "cues"
    if not (folder / INDEX).exists():
        vocabulary, backbone = load_vocabulary(config["vocabulary"]), locate_backbone(run.config["backbone"])
        checksum = fingerprint(backbone)
        cache = cache_folder(run.cache, "cue-scenes", CUE_CODE, volumes=_definitions(vocabulary), backbone=checksum)
        training, validation = (
            Records(cache / stream, count, CueExamples(vocabulary, stream, backbone, run.device)).prepare(
                f"Rendering scenes ({stream})", run.workers
            )
            for stream, count in [("cues", config["scenes"]), ("validation", config["validation_scenes"])]
        )
        lightning.seed_everything(seed, verbose=False)
        channels = training[0]["tokens"].shape[-1]
        module = CueModule(Decoder(channels, config["width"]), config["learning_rate"])
        loaders = [
            DataLoader(data, batch_sampler=SameSizeBatches(len(data), config["batch"]))
            for data in (training, validation)
        ]
        metrics = fit(run, "cues", module, loaders, config["epochs"])
        made_by = config | {"seed": seed, "trainer": run.config["trainer"]}
        description = {"channels": channels, "width": config["width"], "backbone_sha256": checksum, "config": made_by}
        checkpoints.save_cue_network(CueNetwork(module.decoder, description | {"metrics": metrics}), folder)
    return checkpoints.load_cue_network(folder)


def prepare_shapes(run: Run, vocabulary: Vocabulary, renderer: str) -> tuple[Shapes, str]:
    """Aspects, ASV spaces and the face detector, and the name of their place in the cache."""
    config, T = run.config["spaces"], run.config["T"]
    folder = cache_folder(
        run.cache, "shapes", SHAPE_CODE, volumes=_definitions(vocabulary), renderer=renderer, T=T, **config
    )
    if not (folder / INDEX).exists():
        sweeps = {
            name: sweep_volume(volume, config["views"] * min(len(volume.surfaces), 3), rasterizer(renderer), run.device)
            for name, volume in vocabulary.items()
        }
        labels, spaces = build_spaces(vocabulary, sweeps, T, config["components"], config["entries"])
        detector = learn_face_detector(labels, sweeps, config["classifier_steps"])
        checkpoints.save_shapes(Shapes(labels, spaces, detector, renderer), folder)
    return checkpoints.load_shapes(folder), folder.name


def train_parts(
    run: Run, shapes: Shapes, shapes_key: str, front_end: FrontEnd, cues_key: str | None, settings: Settings
) -> Potentials:
    config, vocabulary = run.config["crf"], shapes.labels.vocabulary
    scene_cache = cache_folder(run.cache, "scenes", SCENE_CODE, volumes=_definitions(vocabulary), cues=cues_key)
    graph_settings = {
        k: v for k, v in asdict(settings).items() if k not in ("side", "largest_side", "threshold", "refinement_steps")
    }
    graph_cache = cache_folder(
        run.cache, "graphs", GRAPH_CODE, scenes=scene_cache.name, shapes=shapes_key, **graph_settings
    )
    loaders: list[Any] = []
    survivals = []
    for stream, count in [("parts", config["scenes"]), ("validation", config["validation_scenes"])]:
        scenes = Records(scene_cache / stream, count, SeenScenes(vocabulary, stream, front_end))
        graphs = Records(graph_cache / stream, count, Graphs(scenes, shapes, settings))
        examples, survival = read_examples(graphs.prepare(f"Finding faces in rendered scenes ({stream})", run.workers))
        if not examples:
            raise VolpartsError(f"no face was found in any of {count} scenes: use more scenes, or a higher tolerance")
        loaders.append(DataLoader(examples, config["batch"], shuffle=stream == "parts", collate_fn=collate))  # type: ignore[arg-type]
        survivals.append(survival)
    print("Share of clearly visible parts with a good candidate:", survivals[0])

    lightning.seed_everything(run.config["seed"], verbose=False)
    module = PartModule(Potentials(shapes.labels, config["width"]), config["learning_rate"])
    with torch.no_grad():  # the first data that the potentials see fix how they standardise it
        module.potentials(collate(loaders[0].dataset[:500]).evidence)
    metrics = fit(run, "parts", module, loaders, config["epochs"])
    write_json(run.output / "metrics.json", metrics | survivals[1])
    return module.potentials.cpu().eval()


def calibrate(run: Run, model: Model) -> tuple[float, ...]:
    if not model.checkpoint.settings.refinement_steps:
        return UNCORRECTED
    # These follow from this run's own weights, so they stay in its folder.
    places = Records(
        run.output / "training" / "calibration", run.config["crf"]["calibration_scenes"], JudgedPlaces(model)
    )
    return fit_verdict(places.prepare("Fitting parts to calibrate their probabilities", run.workers))


def _definitions(vocabulary: Vocabulary) -> dict[str, Any]:
    return {name: volume.definition for name, volume in vocabulary.items()}


def _digest(network: CueNetwork | None) -> str | None:
    if network is None:
        return None
    weights = {name: value.cpu() for name, value in network.decoder.state_dict().items()}
    return hashlib.sha256(safetensors.torch.save(weights)).hexdigest()
