"""What a user may know of a photo beyond its pixels and its camera."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from volparts.cues.prompts import Prompt
from volparts.cues.relative_depth import RelativeDepth
from volparts.parts import Part
from volparts.placement.ground import Depth
from volparts.scene import Scene


class Given(NamedTuple):
    depth: Depth | None = None
    relative_depth: RelativeDepth | None = None
    prompts: tuple[Prompt, ...] = ()
    up: Float[np.ndarray, " 3"] | None = None  # in the camera's frame
    height: float | None = None  # of the camera over the ground, in metres
    start: Scene | None = None  # a scene of this photo, to which parts are added

    @property
    def kept_parts(self) -> list[Part]:
        """The parts of `start` that stay as they are."""
        replaced = [prompt.replaces for prompt in self.prompts]
        return [part for part in self.start.parts if part not in replaced] if self.start else []

    @property
    def wants_everything(self) -> bool:
        return not self.prompts and self.start is None
