"""The work of `volparts index` and `volparts search`: the scene of each photo or result file."""

from dataclasses import replace
from typing import Any

from volparts.batch.photos import PhotoTask, open_with_camera
from volparts.io.inputs import Input
from volparts.model import batches
from volparts.scene import Scene


class FindScenes(PhotoTask):
    def __init__(self, config: dict[str, Any]) -> None:
        """`known` lists what scenes were made from that need not be found again."""
        self.known = set(config.pop("known", ()))
        super().__init__(config)

    def __call__(self, sources: list[Input]) -> list[Scene | None]:
        records = [source.record for source in sources]
        scenes = {i: Scene.load(own.path) for i, own in enumerate(records) if sources[i].is_result}
        digests = {i: self.made_from(own) for i, own in enumerate(records) if i not in scenes}
        fresh = [i for i, digest in digests.items() if digest not in self.known]
        opened = batches(open_with_camera(records[i], self.config) for i in fresh)
        found = (analysis.scene for batch in opened for analysis in self.model.analyse(batch))
        scenes |= {i: replace(scene, made_from=digests[i]) for i, scene in zip(fresh, found, strict=True)}
        return [scenes.get(index) for index in range(len(records))]


class ReadScenes:
    """Result files alone need no model."""

    def __init__(self, _: dict[str, Any]) -> None:
        pass

    def __call__(self, sources: list[Input]) -> list[Scene]:
        return [Scene.load(source.record.path) for source in sources]
