"""The work of `volparts index` and `volparts search`: the scene of each photo or result file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from volparts.cli.batch.photos import PhotoTask, open_with_camera
from volparts.config.commands import PhotoConfig
from volparts.data.inputs import Input
from volparts.scene import Scene


class FindScenes(PhotoTask[PhotoConfig]):
    def __init__(self, config: PhotoConfig, known: Sequence[str] = ()) -> None:
        """`known` lists what scenes were made from that need not be found again."""
        self.known = set(known)
        super().__init__(config)

    def __call__(self, sources: list[Input]) -> list[Scene | None]:
        records = [source.record for source in sources]
        scenes = {i: Scene.load(record.path) for i, record in enumerate(records) if sources[i].is_result}
        digests = {i: self.origin(record).made_from for i, record in enumerate(records) if i not in scenes}
        fresh = [i for i, digest in digests.items() if digest not in self.known]
        opened = self.model.batches(open_with_camera(records[i], self.config) for i in fresh)
        found = (analysis.scene for batch in opened for analysis in self.model.analyse(batch))
        scenes |= {
            i: replace(scene, made_from=digests[i], file=sources[i].file) for i, scene in zip(fresh, found, strict=True)
        }
        return [scenes.get(index) for index in range(len(records))]


class ReadScenes:
    """Result files alone need no model."""

    def __init__(self, *_: Any) -> None:
        pass

    def __call__(self, sources: list[Input]) -> list[Scene]:
        return [Scene.load(source.record.path) for source in sources]
