"""All that follows from the vocabulary alone: views, aspects, ASV spaces and the face detector."""

from filelock import FileLock

from volparts.aspects import FaceViews, Sweep, sweep_volume
from volparts.asv import build_spaces
from volparts.geometry import Solids
from volparts.io import checkpoints
from volparts.io.checkpoints import Shapes
from volparts.paths import INDEX
from volparts.render import rasterizer
from volparts.training.cache import cache_folder, read_record, write_record
from volparts.training.face_detector import learn_face_detector
from volparts.training.run import Run
from volparts.vocabulary import Vocabulary, Volume, definitions_of

# The source that each kind of cached data depends on.
RENDERING = ("geometry", "vocabulary", "render")
VIEW_CODE = (*RENDERING, "aspects")
SHAPE_CODE = (*VIEW_CODE, "asv", "faces/detector", "training/face_detector", "training/shapes")


def prepare_shapes(run: Run, vocabulary: Vocabulary, renderer: str) -> tuple[Shapes, str]:
    """The shapes, and the name of their place in the cache."""
    config, T, volumes = run.config["spaces"], run.config["T"], definitions_of(vocabulary)
    folder = cache_folder(run.cache, "shapes", SHAPE_CODE, volumes=volumes, renderer=renderer, T=T, **config)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):  # its files must all come from one job
        if not (folder / INDEX).exists():
            sweeps = {name: _views(run, volume, renderer) for name, volume in vocabulary.items()}
            labels, spaces = build_spaces(vocabulary, sweeps, T, config["components"], config["entries"])
            detector = learn_face_detector(labels, sweeps, config["classifier_steps"])
            checkpoints.save_shapes(Shapes(labels, spaces, detector, renderer), folder)
    return checkpoints.load_shapes(folder).for_cues(run.config["cues"] == "learned", run.device), folder.name


def _views(run: Run, volume: Volume, renderer: str) -> Sweep:
    count = run.config["spaces"]["views"] * min(len(volume.surfaces), 3)
    folder = cache_folder(run.cache, "views", VIEW_CODE, volume=volume.definition, renderer=renderer, count=count)
    if not (path := folder.with_suffix(".safetensors")).exists():
        solids, shares, adjacent, faces = sweep_volume(volume, count, rasterizer(renderer), run.device)
        write_record(path, {"shares": shares, "adjacent": adjacent} | solids._asdict() | faces._asdict())
    stored = {name: value.to(run.device) for name, value in read_record(path).items()}
    solids, faces = (
        Solids(*map(stored.__getitem__, Solids._fields)),
        FaceViews(*map(stored.__getitem__, FaceViews._fields)),
    )
    return Sweep(solids, stored["shares"], stored["adjacent"], faces)
