"""The work of `volparts surfaces`."""

from typing import Any

from PIL.PngImagePlugin import PngInfo

from volparts.batch.photos import PhotoTask, open_with_camera
from volparts.draw.surfaces import draw_surfaces, label_picture
from volparts.files import path_digest
from volparts.io.formats import write_picture
from volparts.io.inputs import SURFACES, SURFACES_OVERLAY, Input


class LabelSurfaces(PhotoTask):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.model.labeller()  # a checkpoint without one is a wrong call, not many failures

    def __call__(self, sources: list[Input]) -> list[None]:
        output, suffixes = self.config["output"], [SURFACES, SURFACES_OVERLAY]
        for source in sources:
            made_from = self.made_from(source.record)
            if not self.is_done(source, made_from, suffixes[: 1 + self.config["overlay"]], suffixes):
                image, camera, _ = open_with_camera(source.record, self.config)
                labels, notes = label_picture(self.model.surfaces(image, camera)), PngInfo()
                source.file(output, SURFACES_OVERLAY).unlink(missing_ok=True)
                if self.config["overlay"]:
                    write_picture(source.file(output, SURFACES_OVERLAY), draw_surfaces(image, labels))
                notes.add_text("path_digest", path_digest(source.record.path))
                notes.add_text("made_from", made_from)
                write_picture(source.file(output, SURFACES), labels, pnginfo=notes)
        return [None] * len(sources)
