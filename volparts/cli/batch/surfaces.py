"""The work of `volparts surfaces`."""

from PIL.PngImagePlugin import PngInfo

from volparts.cli.batch.folder import OutputFolder, Stored
from volparts.cli.batch.photos import Pending, PhotoTask, open_with_camera
from volparts.common.files import path_digest
from volparts.common.outputs import printable
from volparts.config.commands import SurfacesConfig
from volparts.data.inputs import SURFACES, SURFACES_OVERLAY, Input
from volparts.draw.surfaces import draw_surfaces, label_picture
from volparts.io.formats import picture_bytes
from volparts.io.photos import Photo
from volparts.surfaces import Labelled


class LabelSurfaces(PhotoTask[SurfacesConfig]):
    def __init__(self, config: SurfacesConfig) -> None:
        super().__init__(config)
        self.model.labeller()  # a checkpoint without one is a wrong call, not many failures
        self.folder = OutputFolder.for_surfaces(config)

    def read(self, source: Input) -> Pending | Stored:
        origin = self.origin(source.record)
        return self.folder.finished(source, origin) or Pending(open_with_camera(source.record, self.config), origin)

    def compute(self, photos: list[Photo]) -> list[Labelled]:
        return self.model.label_surfaces(photos)

    def finish(self, source: Input, opened: Pending, found: Labelled) -> Stored:
        image = opened.photo.image
        origin = opened.note
        labels = label_picture(found.picture(image.size))
        notes = PngInfo()
        notes.add_text("file", printable(source.label))
        notes.add_text("path_digest", path_digest(source.record.path))
        notes.add_text("made_from", str(origin))
        contents = {SURFACES: picture_bytes(labels, "PNG", pnginfo=notes)}
        if self.config.overlay:
            contents[SURFACES_OVERLAY] = picture_bytes(draw_surfaces(image, labels))
        return self.folder.write(source, origin, contents, {})
