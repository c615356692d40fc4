"""What every task on photos needs: the model, each photo with its camera, and a digest of what shapes its result."""

from dataclasses import asdict
from pathlib import Path
from typing import Generic, TypeVar

from volparts import __version__
from volparts.cli.batch.folder import Origin
from volparts.common.files import digest_of, file_digest, path_digest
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


class PhotoTask(Generic[AnyConfig]):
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
        files += [Path(material[key]).expanduser() for key in ("mask", "depth") if material.get(key)]
        self.uses_depth = material.get("use_depth")
        self.recipe = [__version__, material, *map(file_digest, files)]

    def origin(self, record: Record) -> Origin:
        files = [record.path, *([record.depth] if record.depth and self.uses_depth else [])]
        contents = [file_digest(file) if file.is_file() else None for file in files]
        fields = path_digest(record.path), record.K, record.size, record.depth_scale
        return Origin(contents[0], digest_of(self.recipe, fields, contents))


def open_with_camera(record: Record, config: PhotoConfig) -> Photo:
    return open_record(
        record, K=config.K, fov=config.fov, distortion=config.distortion, lens=config.lens, cropped=config.cropped
    )
