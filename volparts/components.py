"""What a model is made of, and a checkpoint stores."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from volparts.asv import Spaces
from volparts.config import Settings
from volparts.crf import Potentials
from volparts.cues.decoder import Decoder
from volparts.faces import FaceDetector
from volparts.fitting.rescoring import Weights
from volparts.surfaces import Labeller
from volparts.vocabulary import Labels


class CueNetwork(NamedTuple):
    decoder: Decoder
    description: dict[str, Any]  # its channels and width, the backbone's checksum, and the config that made it


class AspectDatabase(NamedTuple):
    """All that follows from the vocabulary alone."""

    labels: Labels
    spaces: list[Spaces]  # by order
    detector: FaceDetector
    renderer: str

    def for_cues(self, learned: bool, device: torch.device) -> "AspectDatabase":
        """Move it to a device, and let it compare normals only if the cues have them."""
        spaces = [Spaces(order.spaces, learned).to(device) for order in self.spaces]
        return self._replace(spaces=spaces, detector=self.detector.to(device))


@dataclass
class Checkpoint:
    aspects: AspectDatabase
    potentials: Potentials
    cue_network: CueNetwork | None  # None for classic cues
    settings: Settings
    calibration: Weights  # of the rescoring
    config: dict[str, Any]  # that made it; a record, never executed
    surfaces: Labeller | None = None
