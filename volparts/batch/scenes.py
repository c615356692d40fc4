"""The work of `volparts index` and `volparts search`: the scene of each photo or result file."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from volparts.batch.photos import PhotoTask
from volparts.io.inputs import RESULT, Input
from volparts.model import batches
from volparts.scene import Scene


class FindScenes:
    def __init__(self, config: dict[str, Any]) -> None:
        """`known` lists what scenes were made from that need not be found again."""
        self.known = set(config.get("known", ()))
        self.config = {key: value for key, value in config.items() if key != "known"}

    @cached_property
    def photos(self) -> PhotoTask:
        """Result files need no model."""
        return PhotoTask(self.config)

    def __call__(self, sources: list[Input]) -> list[Scene | None]:
        records = [source.record for source in sources]
        scenes = {i: Scene.load(own.path) for i, own in enumerate(records) if own.path.suffix.lower() == RESULT}
        digests = {i: self.photos.made_from(own) for i, own in enumerate(records) if i not in scenes}
        fresh = [i for i, digest in digests.items() if digest not in self.known]
        opened = batches(self.photos.open(records[i]) for i in fresh)
        found = (analysis.scene for batch in opened for analysis in self.photos.model.analyse(batch))
        scenes |= {i: replace(scene, made_from=digests[i]) for i, scene in zip(fresh, found, strict=True)}
        return [scenes.get(index) for index in range(len(records))]
