"""The work of `volparts infer`."""

from pathlib import Path
from typing import Any

from volparts.batch.photos import PhotoTask, open_with_camera
from volparts.draw import draw_overlay, draw_stages, stacked
from volparts.errors import VolpartsError
from volparts.export.preview import preview
from volparts.io.formats import write_picture
from volparts.io.inputs import EXPORTS, OVERLAY, RESULT, STAGES, Input
from volparts.io.manifests import Record
from volparts.io.photos import Photo, open_photo
from volparts.model import Analysis, batches
from volparts.scene import Scene


class FindParts(PhotoTask):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.selection = {key: config[key] for key in ("box", "point")}
        self.selection["mask"] = config["mask"] and open_photo(config["mask"], ground="black").image

    def __call__(self, sources: list[Input]) -> list[dict[str, Any]]:
        """Returns what the report shows of each photo."""
        config = self.config
        wanted = [
            RESULT,
            *[OVERLAY] * config["overlay"],
            *[STAGES] * config["stages"],
            *(f".{own}" for own in config["export"]),
        ]
        possible = [RESULT, OVERLAY, STAGES, *(f".{kind}" for kind in EXPORTS)]
        digests = [self.made_from(source.record) for source in sources]
        left = [own for own in zip(sources, digests, strict=True) if not self.is_done(*own, wanted, possible)]
        pending = iter(left)
        for photos in batches(open_with_camera(source.record, self.config) for source, _ in left):
            for photo, analysis in zip(photos, self.model.analyse(photos, **self.selection), strict=True):
                self._write(*next(pending), photo, analysis)
        return [preview(Scene.load(source.file(config["output"], RESULT))) for source in sources]

    def _write(self, source: Input, made_from: str, photo: Photo, analysis: Analysis) -> None:
        def file(suffix: str) -> Path:
            return source.file(config["output"], suffix)

        config, scene = self.config, self._scaled(analysis.scene, source.record)
        if config["export"] or config["overlay"] or config["stages"]:
            scene.save(file(RESULT))  # claims the other files, so that a stop cannot leave them with no owner
        for kind in config["export"]:
            scene.export(file(f".{kind}"), config["camera_to_world"], config["margin"] * (kind in ("mjcf", "urdf")))
        if config["overlay"] or config["stages"]:
            overlay = draw_overlay(photo.image, scene)
            if config["overlay"]:
                write_picture(file(OVERLAY), overlay)
            if config["stages"]:
                sheets = [
                    draw_stages(
                        own.view.image, own.cues, own.regions, own.faces, [w.choice for w in own.winners], overlay
                    )
                    for own in analysis.survey.looks
                    if own.regions
                ]
                write_picture(file(STAGES), stacked(sheets))
        scene.made_from = made_from
        scene.save(file(RESULT))

    def _scaled(self, scene: Scene, record: Record) -> Scene:
        config = self.config
        if config["known_length"]:
            return scene.with_length(*config["known_length"])
        if config["depth"]:
            return scene.with_depth(config["depth"], config["depth_scale"])
        if not config["use_depth"]:
            return scene
        if record.depth is None:
            raise VolpartsError("use_depth=true needs a manifest that gives this photo a `depth`")
        return scene.with_depth(record.depth, config["depth_scale"] or record.depth_scale)
