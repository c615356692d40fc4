"""The volumes (section 3): their definitions, their symmetry, their aspects, and the labels made from those."""

from volparts.vocabulary.aspects import ViewSweep, sweep_volume
from volparts.vocabulary.definition import definitions_of, load_vocabulary, parse_vocabulary
from volparts.vocabulary.labels import Label, Labels, visible_surfaces
from volparts.vocabulary.symmetry import Symmetry, symmetry_of
from volparts.vocabulary.tables import Volumes
from volparts.vocabulary.views import POINTS, FaceViews, interior_samples
from volparts.vocabulary.volume import Vocabulary, Volume

__all__ = [
    "POINTS",
    "FaceViews",
    "Label",
    "Labels",
    "Symmetry",
    "ViewSweep",
    "Vocabulary",
    "Volume",
    "Volumes",
    "definitions_of",
    "interior_samples",
    "load_vocabulary",
    "parse_vocabulary",
    "sweep_volume",
    "symmetry_of",
    "visible_surfaces",
]
