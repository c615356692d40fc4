"""Training the cue network."""

import inspect
from functools import partial
from typing import Any

import lightning

from volparts.common.paths import INDEX
from volparts.components import CueNetwork
from volparts.cues.backbone import fingerprint, locate_backbone, token_channels
from volparts.cues.decoder import Decoder
from volparts.cues.maps import TRAITS
from volparts.data.cache import Samples, cache_folder
from volparts.experiments.training.cues.data import TRAINING_SIZES, TokenedExamples, render_example, true_traits
from volparts.experiments.training.cues.module import CueModule
from volparts.experiments.training.loop import Batches, StaggeredBatches, fit
from volparts.experiments.training.run import Run
from volparts.io import checkpoints
from volparts.vocabulary import definitions_of, load_vocabulary, parse_vocabulary


def train_cues(run: Run, start: CueNetwork | None) -> CueNetwork:
    """Train a new network, or train `start` further on scenes that it has not seen."""
    config = run.config.cue_network
    seed = run.config.seed
    folder = run.output / "cues"
    if (folder / INDEX).exists():
        return checkpoints.load_cue_network(folder)
    volumes = definitions_of(load_vocabulary(config.vocabulary))
    volumes |= {name: volumes[name] | {"weight": weight} for name, weight in config.weights.items() if name in volumes}
    vocabulary = parse_vocabulary(volumes)
    backbone = locate_backbone(run.config.backbone)
    checksum = fingerprint(backbone)
    on_cpu = run.device.type == "cpu"
    truth = [*TRAITS, inspect.getsource(true_traits)]  # so that an edit of either renders the scenes again
    cache = cache_folder(run.cache, "cue-scenes", volumes=volumes, tokens=on_cpu and checksum, traits=truth)

    def scenes(stream: str, draw: int, count: int) -> Samples:
        source = vocabulary, stream, draw
        make = TokenedExamples(*source, backbone) if on_cpu else partial(render_example, *source)
        return Samples(cache / f"{stream}-{draw}", count, make)

    earlier = [*start.description.get("earlier", []), start.description["config"]] if start else []
    training = scenes("cues", len(earlier), config.scenes)
    validation = scenes("validation", 0, config.validation_scenes)
    validation.prepare("Rendering scenes (validation)", run.workers)
    if on_cpu:  # while a GPU trains, its readers render each scene as it is first needed
        training.prepare("Rendering scenes (cues)", run.workers)

    lightning.seed_everything(seed, verbose=False)
    epochs = run.config.trainer.get("max_epochs") or config.epochs
    shape: dict[str, Any] = {
        "channels": token_channels(backbone),
        "width": start.description["width"] if start else config.width,
        "traits": list(TRAITS),
        "solids_width": (start and start.description["solids_width"]) or config.solids_width,
    }
    decoder = Decoder(**shape)
    # An older network lacks some layers. Those start afresh, and a blend with their random weights would spoil them.
    is_whole = start is not None and decoder.start_from(start.decoder)
    module = CueModule(decoder, backbone, config.learning_rate, blended=is_whole)
    order = Batches if on_cpu else partial(StaggeredBatches, epochs=epochs)
    batches = [
        order(_by_size(training), config.batch, seed, training.__getitem__),
        Batches(_by_size(validation), config.batch, seed, validation.__getitem__),
    ]
    metrics = fit(run, "cues", module, batches, epochs)
    if run.rank.number == 0:
        made_by = run.recipe["cue_network"] | {"seed": seed, "trainer": run.recipe["trainer"]}
        description = shape | {"backbone_sha256": checksum, "earlier": earlier, "config": made_by, "metrics": metrics}
        checkpoints.save_cue_network(CueNetwork(decoder, description), folder)
    run.wait_for_ranks()
    return checkpoints.load_cue_network(folder)


def _by_size(scenes: Samples) -> list[range]:
    """A batch holds pictures of one size, which follows from a scene's index."""
    return [range(first, len(scenes), len(TRAINING_SIZES)) for first in range(len(TRAINING_SIZES))]
