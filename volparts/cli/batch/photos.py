"""What every task on photos needs: the model, each photo with its camera, and a digest of what shapes its result."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from volparts import __version__
from volparts.cli.batch.failures import guarded
from volparts.cli.batch.folder import Origin
from volparts.common.files import digest_of, file_digest, path_digest, picture_digest
from volparts.common.host import ahead, in_threads
from volparts.common.paths import INDEX, checkpoint_folder
from volparts.config import CIRCUMSTANCES
from volparts.config.commands import PhotoConfig
from volparts.data.manifests import Record
from volparts.data.records import open_record
from volparts.io.photos import Photo
from volparts.model import load

# These say which files to write, or are known by their contents.
IMMATERIAL = (*CIRCUMSTANCES, "overlay", "stages", "export", "report", "shard", "checkpoint", "cues")


AnyConfig = TypeVar("AnyConfig", bound=PhotoConfig)


class Pending(NamedTuple):
    """A photo that needs the model."""

    photo: Photo
    note: Any  # from reading it, for finishing it


class PhotoTask(Generic[AnyConfig]):
    """Photos are read and finished in threads, and each of those steps fails by itself."""

    def __init__(self, config: AnyConfig) -> None:
        self.config = config
        self.model = load(
            config.checkpoint,
            config.device,
            cues=config.cues,
            backbone=config.backbone,
            batch=config.batch,
            **config.settings,
        )
        files = [checkpoint_folder(config.checkpoint, config.cues) / INDEX]
        material = {key: value for key, value in asdict(config).items() if key not in IMMATERIAL}
        files += [Path(material[key]).expanduser() for key in ("mask", "depth", "start") if material.get(key)]
        self.uses_depth = material.get("use_depth")
        self.uses_prompts = material.get("use_prompts")
        self.recipe = [__version__, material, *map(file_digest, files)]

    def __call__(self, items: list[Any]) -> list[Any]:
        results: dict[int, Any] = {}

        def pending() -> Iterator[tuple[int, Pending]]:
            for index, outcome in enumerate(ahead(partial(guarded, self.read), items, torch.get_num_threads())):
                if isinstance(outcome, Pending):
                    yield index, outcome
                else:
                    results[index] = outcome

        for batch in self.model.batches(pending(), lambda pair: pair[1].photo):
            indices, opened = zip(*batch, strict=True)
            found = self.compute([entry.photo for entry in opened])
            finished = in_threads(partial(guarded, self.finish), [items[index] for index in indices], opened, found)
            results.update(zip(indices, finished, strict=True))
        return [results[index] for index in range(len(items))]

    def read(self, item: Any) -> Any:
        """Return a Pending, or else the item's result."""
        raise NotImplementedError

    def compute(self, photos: list[Photo]) -> Sequence[Any]:
        return self.model.scenes(photos)

    def finish(self, item: Any, opened: Pending, found: Any) -> Any:
        raise NotImplementedError

    def origin(self, record: Record) -> Origin:
        depth = picture_digest(record.depth) if record.depth and self.uses_depth else None
        fields = path_digest(record.path), record.K, record.size, record.depth_scale
        prompts = record.prompts | {"mask": record.mask and picture_digest(record.mask)} if self.uses_prompts else None
        return Origin(picture_digest(record.path), digest_of(self.recipe, fields, depth, prompts))


def open_with_camera(record: Record, config: PhotoConfig) -> Photo:
    return open_record(
        record, K=config.K, fov=config.fov, distortion=config.distortion, lens=config.lens, cropped=config.cropped
    )
