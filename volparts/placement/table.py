"""The table of parts that the stages hand on to one another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Int

from volparts.common.host import to_device
from volparts.common.tensors import cat, select
from volparts.geometry import Primitives
from volparts.vocabulary import Volumes


class PartTable(NamedTuple):
    """Some parts of a batch of photos, with one row for each."""

    primitives: Primitives
    volumes: Volumes
    photo: Int[np.ndarray, " n"]
    object: Int[np.ndarray, " n"]  # its number in the photo's survey

    @classmethod
    def cat(cls, tables: Sequence["PartTable"]) -> "PartTable":
        return cls(
            primitives=cat([table.primitives for table in tables]),
            volumes=cat([table.volumes for table in tables]),
            photo=np.concatenate([table.photo for table in tables]),
            object=np.concatenate([table.object for table in tables]),
        )

    @property
    def device(self) -> torch.device:
        return self.volumes.number.device

    def take(self, rows: Int[np.ndarray, " m"]) -> "PartTable":
        primitives, volumes = select((self.primitives, self.volumes), to_device(rows, self.device))
        return PartTable(primitives, volumes, self.photo[rows], self.object[rows])

    def first_of_object(self) -> Int[np.ndarray, " n"]:
        """For each part, find the first row of its object."""
        _, firsts, numbers = np.unique(self.photo + 1j * self.object, return_index=True, return_inverse=True)
        return firsts[numbers]
