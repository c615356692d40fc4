"""The work of `volparts evaluate`."""

from dataclasses import asdict

from volparts.cli.batch.photos import PhotoTask, open_with_camera
from volparts.config.commands import EvaluateConfig
from volparts.data.manifests import Record
from volparts.experiments.evaluation import Annotated, Rendered, Score, annotated_photo, score_photos
from volparts.experiments.evaluation.measured import Measured
from volparts.experiments.evaluation.surfaces import SurfaceScore, score_surfaces
from volparts.vocabulary import Vocabulary


class ScorePhotos(PhotoTask[EvaluateConfig]):
    def __call__(self, items: list[Record | int]) -> list[Score]:
        vocabulary = self.model.checkpoint.aspects.labels.vocabulary
        config = self.config
        return list(score_photos(self.model, (annotated(item, vocabulary, config) for item in items), config.oracle))


class ScoreSurfaces(PhotoTask[EvaluateConfig]):
    def __init__(self, config: EvaluateConfig) -> None:
        super().__init__(config)
        self.model.labeller()  # a checkpoint without one is a wrong call, not many failures

    def __call__(self, items: list[Record | int]) -> list[SurfaceScore]:
        vocabulary = self.model.checkpoint.aspects.labels.vocabulary
        return score_surfaces(self.model, [Measured.of(vocabulary, "test", item) for item in items])


def annotated(item: Record | int, vocabulary: Vocabulary, config: EvaluateConfig) -> Annotated:
    """Return a manifest's record, or the rendered scene with this number."""
    if isinstance(item, int):
        return Rendered(**asdict(config.rendered)).scene(vocabulary, item)
    return annotated_photo(item, vocabulary, open_with_camera(item, config))
