"""All that follows from the vocabulary alone: views, aspects, ASV spaces and the face detector."""

from dataclasses import asdict

import torch
from filelock import FileLock

from volparts.asv import build_spaces
from volparts.common.devices import torch_defaults
from volparts.common.paths import INDEX
from volparts.components import AspectDatabase
from volparts.data.cache import cache_folder, read_sample, write_sample
from volparts.experiments.training.crf.face_detector import learn_face_detector
from volparts.experiments.training.run import Run
from volparts.geometry import Primitives
from volparts.geometry.rendering import rasterizer
from volparts.io import checkpoints
from volparts.vocabulary import FaceViews, ViewSweep, Vocabulary, Volume, definitions_of, sweep_volume


@torch_defaults(gradients=True)
def prepare_aspects(run: Run, vocabulary: Vocabulary, renderer: str) -> tuple[AspectDatabase, str]:
    """Return the aspect database on the CPU, and the name of its folder in the cache."""
    config = run.config.spaces
    T = run.config.T
    volumes = definitions_of(vocabulary)
    folder = cache_folder(run.cache, "shapes", volumes=volumes, renderer=renderer, T=T, **asdict(config))
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):  # its files must all come from one job
        if not (folder / INDEX).exists():
            sweeps = {name: _views(run, volume, renderer) for name, volume in vocabulary.items()}
            labels, spaces = build_spaces(vocabulary, sweeps, T, config.components, config.entries)
            detector = learn_face_detector(labels, sweeps, config.classifier_steps)
            checkpoints.save_aspects(AspectDatabase(labels, spaces, detector, renderer), folder)
    return checkpoints.load_aspects(folder).for_cues(run.config.cues == "learned", torch.device("cpu")), folder.name


def _views(run: Run, volume: Volume, renderer: str) -> ViewSweep:
    count = run.config.spaces.views * min(len(volume.surfaces), 3)
    folder = cache_folder(run.cache, "views", volume=volume.definition, renderer=renderer, count=count)
    if not (path := folder.with_suffix(".safetensors")).exists():
        solids, shares, adjacent, faces = sweep_volume(volume, count, rasterizer(renderer), run.device)
        write_sample(path, {"shares": shares, "adjacent": adjacent} | solids._asdict() | faces._asdict())
    stored = {name: value.to(run.device) for name, value in read_sample(path).items()}
    solids = Primitives(*map(stored.__getitem__, Primitives._fields))
    faces = FaceViews(*map(stored.__getitem__, FaceViews._fields))
    return ViewSweep(solids, stored["shares"], stored["adjacent"], faces)
