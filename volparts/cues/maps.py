"""The cues, by name. Decoding, batching, sampling and caching all follow from the list in `Cues`."""

from dataclasses import dataclass, field, fields
from typing import Any, Generic, NamedTuple, TypeVar

import cv2
import numpy as np
from jaxtyping import Float, Int, Real
from torch import Tensor

from volparts.cues.perspective import Perspective

Map = TypeVar("Map")
# The maps come in three sizes. A step is the number of the picture's pixels to each of a map's.
PART_STEP = 1
SOLID_STEP = 2
TRAIT_STEP = 4


class Channel(NamedTuple):
    """How one cue's map is held."""

    step: int
    vector: int = 0  # the length of the map's last axis, if it has one
    on_host: bool = True  # the sequential steps read it, so it is copied from the device at once
    is_probability: bool = True  # of which the network gives the logit


def _map(step: int, **options: Any) -> Any:
    return field(default=None, metadata={"channel": Channel(step, **options)})


@dataclass(frozen=True)
class Cues(Generic[Map]):
    """The maps of one picture as arrays, or their values at some points as tensors. One that is lacking is None."""

    # Of the parts. All front ends give these.
    boundary: Map = _map(PART_STEP)  # a part's outline
    crease: Map = _map(PART_STEP)  # where two faces of one part meet
    foreground: Map = _map(PART_STEP)
    hidden: Map = _map(PART_STEP, on_host=False)  # on a part, beside something that covers it
    # In the camera's frame, and zero where unknown: the normals of the abstract volume, and of the true surface.
    normals: Map = _map(PART_STEP, vector=3, on_host=False, is_probability=False)
    surface_normals: Map = _map(PART_STEP, vector=3, on_host=False, is_probability=False)

    # Of every solid thing, primitive or not. Depths and thicknesses are differences of log depth, times the focal
    # length over the root of the picture's area. That is a share of the picture's side, whatever the lens.
    solid: Map = _map(SOLID_STEP)
    outline: Map = _map(SOLID_STEP)  # the border of a thing, against another or the background
    ground: Map = _map(SOLID_STEP)  # the floor or the table that bears the things
    wall: Map = _map(SOLID_STEP)  # an upright plane behind the things
    depth: Map = _map(SOLID_STEP, is_probability=False)  # up to one shift for the whole picture
    log_shape_spread: Map = _map(SOLID_STEP, is_probability=False)  # of the depth, beside the rest of its object
    log_distance_spread: Map = _map(SOLID_STEP, is_probability=False)  # and beside the rest of the picture
    log_thickness: Map = _map(SOLID_STEP, is_probability=False)  # along the pixel's ray, through its object
    log_thickness_spread: Map = _map(SOLID_STEP, is_probability=False)

    # Traits, which are the probabilities at TRAIT_STEP. A new decoder has an output for each, and `true_traits`
    # teaches it. A stored decoder gives only those that its checkpoint lists.
    coarse_ground: Map = _map(TRAIT_STEP)
    compound: Map = _map(TRAIT_STEP)  # on a part of an object that has several
    joint: Map = _map(TRAIT_STEP)  # where two parts meet, that they are of one object
    angular: Map = _map(TRAIT_STEP, on_host=False)  # on a part with an angular section
    tapered: Map = _map(TRAIT_STEP, on_host=False)
    round_ended: Map = _map(TRAIT_STEP, on_host=False)
    bent: Map = _map(TRAIT_STEP, on_host=False)

    # Of the true surface: its two principal curvatures, squashed by tanh, and the logits of its six labels.
    curvatures: Map = _map(TRAIT_STEP, vector=2, on_host=False, is_probability=False)
    surface_labels: Map = _map(TRAIT_STEP, vector=6, on_host=False, is_probability=False)

    # The rest belong to a whole picture.
    superpixels: Int[np.ndarray, "h w"] = None  # type: ignore[assignment]
    objects: Int[np.ndarray, "h/2 w/2"] | None = None  # the solid things, numbered from 1
    perspective: Perspective | None = None
    tokens: Real[Tensor, "h/16 w/16 channels"] | None = None  # the backbone's, on its device

    def maps(self) -> dict[str, Map]:
        """Return the maps that are present, by name."""
        return {name: values for name in CHANNELS if (values := getattr(self, name)) is not None}

    def edges(self: "Cues[np.ndarray]") -> Float[np.ndarray, "h w"]:
        """Return the strength of boundaries and creases together."""
        return (self.boundary + self.crease).clip(None, 1)

    def enlarged(self: "Cues[np.ndarray]", values: Float[np.ndarray, "y x"]) -> Float[np.ndarray, "h w"]:
        """Bring one of the smaller maps to the picture's size."""
        return cv2.resize(values, self.boundary.shape[::-1])


CHANNELS: dict[str, Channel] = {entry.name: entry.metadata["channel"] for entry in fields(Cues) if entry.metadata}
SOLID_MAPS = tuple(name for name, channel in CHANNELS.items() if channel.step == SOLID_STEP)
TRAITS = tuple(name for name, channel in CHANNELS.items() if channel.step == TRAIT_STEP and channel.is_probability)
