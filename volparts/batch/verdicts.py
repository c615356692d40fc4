"""The work of `volparts evaluate`."""

from typing import Any

from volparts.batch.photos import PhotoTask
from volparts.evaluation import Annotated, Rendered, Verdict, annotated_photo, judge
from volparts.io.manifests import Record
from volparts.vocabulary import Vocabulary

AT_ONCE = 8


class Judge(PhotoTask):
    def __call__(self, items: list[Record | int]) -> list[Verdict]:
        vocabulary, verdicts = self.model.checkpoint.shapes.labels.vocabulary, []
        for first in range(0, len(items), AT_ONCE):
            photos = [annotated(item, vocabulary, self.config) for item in items[first : first + AT_ONCE]]
            for item, own in zip(items[first:], photos, strict=False):
                if isinstance(item, Record) and item.K is None:
                    own.photo = self.open(item)
            verdicts += judge(self.model, photos, self.config["oracle"])
        return verdicts


def annotated(item: Record | int, vocabulary: Vocabulary, config: dict[str, Any]) -> Annotated:
    """A manifest's record, or the rendered scene with this number."""
    return (
        Rendered(**config["rendered"]).scene(vocabulary, item)
        if isinstance(item, int)
        else annotated_photo(item, vocabulary)
    )
