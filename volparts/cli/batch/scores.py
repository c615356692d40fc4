"""The work of `volparts evaluate`."""

from dataclasses import asdict

from volparts.cli.batch.photos import PhotoTask, open_with_camera
from volparts.config.commands import EvaluateConfig
from volparts.data.manifests import Record
from volparts.experiments.evaluation import Annotated, Rendered, Score, annotated_photo, score_photos
from volparts.vocabulary import Vocabulary


class ScorePhotos(PhotoTask[EvaluateConfig]):
    def __call__(self, items: list[Record | int]) -> list[Score]:
        vocabulary, config = self.model.checkpoint.aspects.labels.vocabulary, self.config
        return list(score_photos(self.model, (annotated(item, vocabulary, config) for item in items), config.oracle))


def annotated(item: Record | int, vocabulary: Vocabulary, config: EvaluateConfig) -> Annotated:
    """A manifest's record, or the rendered scene with this number."""
    if isinstance(item, int):
        return Rendered(**asdict(config.rendered)).scene(vocabulary, item)
    return annotated_photo(item, vocabulary, open_with_camera(item, config))
