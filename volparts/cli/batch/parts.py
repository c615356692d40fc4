"""The work of `volparts infer`."""

import csv
from dataclasses import replace
from typing import Any

from volparts.analysis import Analysis
from volparts.cli.batch.folder import OutputFolder, Stored
from volparts.cli.batch.photos import Pending, PhotoTask, open_with_camera
from volparts.common.errors import VolpartsError
from volparts.config.commands import COLLISION_EXPORTS, InferConfig
from volparts.data.inputs import OVERLAY, RESULT, STAGES, Input
from volparts.data.manifests import Record
from volparts.draw import draw_overlay, draw_stages, stacked
from volparts.io.export import export_bytes
from volparts.io.formats import picture_bytes
from volparts.io.given import with_given
from volparts.io.photos import Photo, read_values
from volparts.io.prompts import read_prompts
from volparts.io.results import result_bytes
from volparts.report.preview import preview
from volparts.scene import Scene

Done = tuple[Stored, dict[str, Any]]  # a photo's files, and what the report shows of it


class FindParts(PhotoTask[InferConfig]):
    def __init__(self, config: InferConfig) -> None:
        super().__init__(config)
        self.prompts: dict[str, Any] = config.prompts | {
            "mask": config.mask and read_values(config.mask),
            "name": config.name,
        }
        self.model.check_volume(config.volume)  # a wrong name is a wrong call, not many failures
        self.folder = OutputFolder.for_parts(config)

    def read(self, source: Input) -> Pending | Done:
        origin = self.origin(source.record)
        if stored := self.folder.finished(source, origin):
            return stored, preview(Scene.load(self.folder.file(stored.name, RESULT)))
        return Pending(self._open(source.record), origin)

    def compute(self, photos: list[Photo]) -> list[Analysis]:
        if self.config.stages:
            return self.model.analyse(photos, self.config.volume)
        return [Analysis(scene, [], []) for scene in self.model.scenes(photos, self.config.volume)]

    def finish(self, source: Input, opened: Pending, analysis: Analysis) -> Done:
        config = self.config
        photo, origin = opened
        scene = replace(self._scaled(analysis.scene), file=source.file, made_from=str(origin))
        contents = {RESULT: result_bytes(scene)}
        meshes = dict[str, bytes]()
        for kind in config.export or []:
            margin, free = (config.margin, config.free) if kind in COLLISION_EXPORTS else (0, False)
            contents[f".{kind}"], own_meshes = export_bytes(
                scene, kind, config.camera_to_world, margin, free, config.export_ground
            )
            meshes |= own_meshes
        if config.overlay or config.stages:
            overlay = draw_overlay(photo.image, scene)
            contents[OVERLAY] = picture_bytes(overlay)
        if config.stages:
            sheets = [
                draw_stages(
                    report.crop.view.image,
                    report.cues,
                    report.cycles.picture,
                    report.contours,
                    [(entry.part.volume, entry.faces) for entry in report.fitted],
                    overlay,
                )
                for report in analysis.crops
            ]
            contents[STAGES] = picture_bytes(stacked(sheets))
        return self.folder.write(source, origin, contents, meshes), preview(scene)

    def _open(self, record: Record) -> Photo:
        config = self.config
        photo = open_with_camera(record, config)
        if config.use_depth and record.depth is None:
            raise VolpartsError("use_depth=true needs a manifest that gives this photo a `depth`")
        prompts = self.prompts
        if config.box or config.point or config.mask:
            if config.name and len(read_prompts(photo.image.size, **prompts | {"name": None})) > 1:
                prompts = prompts | {"name": next(csv.reader([config.name.removeprefix("[").removesuffix("]")]))}
        elif config.use_prompts:
            prompts = record.prompts
        return with_given(
            photo,
            self.model.vocabulary,
            **prompts,
            depth=record.depth if config.use_depth else config.depth,
            depth_scale=config.depth_scale or (record.depth_scale if config.use_depth else None),
            depth_kind=config.depth_kind,
            up=config.up,
            ground=config.ground,
            start=config.start,
        )

    def _scaled(self, scene: Scene) -> Scene:
        if self.config.known_length:
            return scene.with_length(*self.config.known_length)
        return scene.with_camera_height(self.config.camera_height) if self.config.camera_height else scene
