"""The work of `volparts index` and `volparts search`: the scene of each photo or result file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from volparts.cli.batch.photos import Pending, PhotoTask, open_with_camera
from volparts.config.commands import PhotoConfig
from volparts.data.inputs import Input
from volparts.scene import Scene


class FindScenes(PhotoTask[PhotoConfig]):
    def __init__(self, config: PhotoConfig, known: Sequence[str] = ()) -> None:
        """`known` lists what scenes were made from that need not be found again."""
        self.known = set(known)
        super().__init__(config)

    def read(self, source: Input) -> Pending | Scene | None:
        if source.is_result:
            return Scene.load(source.record.path)
        made_from = str(self.origin(source.record))
        return None if made_from in self.known else Pending(open_with_camera(source.record, self.config), made_from)

    def finish(self, source: Input, opened: Pending, scene: Scene) -> Scene:
        return replace(scene, made_from=opened.note, file=source.file)


class ReadScenes:
    """Result files alone need no model."""

    def __init__(self, *_: Any) -> None:
        pass

    def __call__(self, sources: list[Input]) -> list[Scene]:
        return [Scene.load(source.record.path) for source in sources]
