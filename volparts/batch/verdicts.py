"""The work of `volparts evaluate`."""

from typing import Any

from volparts.batch.photos import PhotoTask, open_with_camera
from volparts.evaluation import Annotated, Rendered, Verdict, annotated_photo, judge
from volparts.io.manifests import Record
from volparts.vocabulary import Vocabulary


class Judge(PhotoTask):
    def __call__(self, items: list[Record | int]) -> list[Verdict]:
        vocabulary, config = self.model.checkpoint.shapes.labels.vocabulary, self.config
        return list(judge(self.model, (annotated(item, vocabulary, config) for item in items), config["oracle"]))


def annotated(item: Record | int, vocabulary: Vocabulary, config: dict[str, Any]) -> Annotated:
    """A manifest's record, or the rendered scene with this number."""
    if isinstance(item, int):
        return Rendered(**config["rendered"]).scene(vocabulary, item)
    return annotated_photo(item, vocabulary, open_with_camera(item, config))
