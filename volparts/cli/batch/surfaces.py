"""The work of `volparts surfaces`."""

from pathlib import Path

from PIL.PngImagePlugin import PngInfo

from volparts.cli.batch.folder import Origin, OutputFolder
from volparts.cli.batch.photos import PhotoTask, open_with_camera
from volparts.common.files import path_digest
from volparts.config.commands import SurfacesConfig
from volparts.data.inputs import SURFACES, SURFACES_OVERLAY, Input
from volparts.draw.surfaces import draw_surfaces, label_picture
from volparts.io.formats import picture_bytes


class LabelSurfaces(PhotoTask[SurfacesConfig]):
    def __init__(self, config: SurfacesConfig) -> None:
        super().__init__(config)
        self.model.labeller()  # a checkpoint without one is a wrong call, not many failures
        suffixes = [SURFACES, SURFACES_OVERLAY]
        self.folder = OutputFolder(Path(config.output).expanduser(), suffixes[: 1 + config.overlay], suffixes)

    def __call__(self, sources: list[Input]) -> list[Path]:
        """Returns the name of each photo's files."""
        origins = ((source, self.origin(source.record)) for source in sources)
        return [self.folder.finished(*pair) or self._label(*pair) for pair in origins]

    def _label(self, source: Input, origin: Origin) -> Path:
        image, camera, *_ = open_with_camera(source.record, self.config)
        labels, notes = label_picture(self.model.surfaces(image, camera)), PngInfo()
        notes.add_text("path_digest", path_digest(source.record.path))
        notes.add_text("made_from", origin.made_from)
        contents = {SURFACES: picture_bytes(labels, "PNG", pnginfo=notes)}
        if self.config.overlay:
            contents[SURFACES_OVERLAY] = picture_bytes(draw_surfaces(image, labels))
        return self.folder.write(source, origin, contents, {})
