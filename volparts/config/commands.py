"""The structured config of each command but `train`. `check` refuses values that are wrong, alone or together."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from volparts.common.errors import VolpartsError
from volparts.common.paths import checkpoint_folder
from volparts.config.checks import (
    between,
    check_choice,
    check_field,
    check_fields,
    check_number,
    check_numbers,
    checked_ground,
    checked_prompts,
    one_of,
)
from volparts.config.settings import Settings

COLLISION_EXPORTS = ("mjcf", "urdf")  # they are read as metres, and may have a margin or free bodies
EXPORTS = ("glb", "obj", *COLLISION_EXPORTS)
DEPTH_KINDS = ("metres", "relative", "inverse")
LAYOUTS = (
    "single",
    "group",
    "crowd",
    "stack",
    "compound",
    "empty",
    "furniture",
    "machine",
    "figures",
    "clutter",
    "room",
    "shelf",
    "container",
    "grid",
    "tower",
    "raised",
)
NARROWEST_FOV = 0.01  # degrees
_DISTORTION = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "tx", "ty")


@dataclass(kw_only=True)
class Config:
    """Every command accepts these."""

    checkpoint: str | None
    cues: str | None = one_of("learned", "classic")
    backbone: str | None
    device: str | int
    cache: str | None

    def check(self) -> None:
        check_fields(self)


@dataclass(kw_only=True)
class PhotoConfig(Config):
    """Of the commands that read photos."""

    output: str
    batch: int | None = between(1, 4096)
    workers: int | None = between(0, 1024)
    K: list[float] | None
    fov: float | None
    distortion: list[float] | None
    lens: str = one_of("standard", "fisheye")
    cropped: bool
    threshold: float | None
    approximate: bool | None
    tolerance: float | None
    side: int | None
    largest_side: int | None
    refinement_steps: int | None
    scene_steps: int | None

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that replace the checkpoint's own."""
        given = {entry.name: getattr(self, entry.name, None) for entry in fields(Settings)}
        return {name: value for name, value in given.items() if value is not None}

    def check(self) -> None:
        super().check()
        checkpoint_folder(self.checkpoint, self.cues)
        for entry in fields(Settings):
            if entry.name in self.settings:
                check_field(entry, self.settings[entry.name])
        fisheye = self.lens == "fisheye"
        if self.K is not None and self.fov is not None:
            raise VolpartsError("give K or fov, not both")
        if self.K is not None and min(check_numbers("K", self.K, "fx,fy,cx,cy")[:2]) <= 0:
            raise VolpartsError(f"K needs positive focal lengths, not {self.K}")
        if self.fov is not None:
            check_number("fov", self.fov, NARROWEST_FOV, 359 if fisheye else 179)
        if self.distortion is not None:
            usual = ",".join(_DISTORTION[: len(self.distortion) if len(self.distortion) in (4, 8, 12, 14) else 5])
            check_numbers("distortion", self.distortion, "k1,k2,k3,k4" if fisheye else usual)


@dataclass(kw_only=True)
class SurfacesConfig(PhotoConfig):
    overlay: bool
    shard: str | None


@dataclass(kw_only=True)
class InferConfig(PhotoConfig):
    overlay: bool
    stages: bool
    report: bool | None
    shard: str | None
    box: list[float] | None
    point: list[float] | None
    mask: str | None
    name: str | None
    use_prompts: bool
    volume: str | None
    start: str | None
    up: list[float] | None
    ground: list[float] | None
    depth: str | None
    use_depth: bool
    depth_kind: str = one_of(*DEPTH_KINDS)
    known_length: list[Any] | None
    camera_height: float | None = between(1e-6, 1e6)
    depth_scale: float | None = between(1e-9, 1e3)
    export: list[str] | None
    camera_to_world: list[float] | None
    margin: float
    free: bool
    export_ground: bool

    @property
    def points_out(self) -> bool:
        """Whether the call asks for one object or one volume, and not for all that is in view."""
        return any((self.box, self.point, self.mask, self.volume))

    @property
    def prompts(self) -> dict[str, Any]:
        """The prompts, as the model takes them.

        The command line runs the numbers of several boxes or points together.
        """
        return {"box": _in_rows(self.box, 4), "point": _in_rows(self.point, 2), "mask": self.mask}

    @property
    def scales(self) -> list[str]:
        """The keys that were given to get metres."""
        depths = ("depth", "use_depth") if self.depth_kind == "metres" else ()
        return [key for key in (*depths, "known_length", "camera_height", "ground") if getattr(self, key)]

    def check(self) -> None:
        super().check()
        checked_prompts(**self.prompts)
        if self.name is not None and not (self.box or self.point or self.mask):
            raise VolpartsError("name needs a box, a point or a mask")
        checked_ground(self.up, self.ground)
        for key, file in (("mask", self.mask), ("depth", self.depth), ("start", self.start)):
            if file and not Path(file).expanduser().is_file():
                raise VolpartsError(f"{key}: there is no file {file}")
        if self.depth and self.use_depth:
            raise VolpartsError("give only one of depth and use_depth")
        if len(self.scales) > 1 and self.scales not in (["depth", "ground"], ["use_depth", "ground"]):
            raise VolpartsError(f"give only one of {' and '.join(self.scales)}")
        if length := self.known_length:
            check_number("known_length", length[0], 1e-6, 1e6)
            if not re.fullmatch(r"(\d+(,[xyz])?)?", ",".join(map(str, length[1:]))):
                raise VolpartsError(f"known_length must be METRES[,PART[,AXIS]], such as 0.12,0,z, not {length}")
        for kind in self.export or []:
            check_choice("export", kind, EXPORTS)


@dataclass(kw_only=True)
class SearchConfig(PhotoConfig):
    index: str
    top: int = between(1, 200)
    object: int | None


@dataclass(kw_only=True)
class RenderedConfig:
    layout: str | None = one_of(*LAYOUTS)
    exact: bool
    width: int = between(32, 4096)
    height: int = between(32, 4096)
    objects: list[int] | None
    fill: float | None = between(0.005, 3)
    camera_known: bool
    seed: int = between(0, 2**32)


@dataclass(kw_only=True)
class EvaluateConfig(PhotoConfig):
    task: str = one_of("parts", "surfaces")
    split: str | None = one_of("train", "test")
    oracle: bool
    worst: int = between(0, 999)
    scenes: int = between(1, 10**6)
    rendered: RenderedConfig

    def check(self) -> None:
        super().check()
        given = [key for key in ("oracle", "K", "fov", "distortion") if getattr(self, key)]
        if self.task == "surfaces" and given:
            raise VolpartsError(f"{given[0]} is for task=parts: true surface labels need each record's own K")
        if self.rendered.objects is not None:
            least, most = check_numbers("rendered.objects", self.rendered.objects, "least,most")
            check_number("rendered.objects", least, 1, 50, whole=True)
            check_number("rendered.objects", most, least, 50, whole=True)


@dataclass(kw_only=True)
class SummarizeConfig(Config):
    output: str | None
    metrics: list[str] | None


@dataclass(kw_only=True)
class VocabularyConfig(Config):
    output: str
    scenes: int = between(0, 1000)
    layout: str | None = one_of(*LAYOUTS)


@dataclass(kw_only=True)
class ImportConfig(Config):
    output: str
    objects: str | None
    models: str | None
    complete: bool


@dataclass(kw_only=True)
class DownloadConfig(Config):
    output: str | None


def _in_rows(numbers: list[float] | None, width: int) -> Any:
    if numbers is None or len(numbers) % width or len(numbers) <= width:
        return numbers
    return [numbers[first : first + width] for first in range(0, len(numbers), width)]
