"""Volumes as data: a section swept along an axis, the ranges of its parameters, and its symmetry."""

from volparts.vocabulary.definition import definitions_of, load_vocabulary, parse_vocabulary
from volparts.vocabulary.symmetry import Symmetry, symmetry_of
from volparts.vocabulary.volume import Vocabulary, Volume

__all__ = ["Symmetry", "Vocabulary", "Volume", "definitions_of", "load_vocabulary", "parse_vocabulary", "symmetry_of"]
