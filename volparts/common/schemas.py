"""What the schemas of manifests, results and vocabularies share, and how pydantic's errors are put to users."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, ValidationError, WrapSerializer
from pydantic_core import core_schema

from volparts.common.errors import VolpartsError

Number = Annotated[float, Field(strict=True, gt=-1e15, lt=1e15)]
Positive = Annotated[float, Field(strict=True, gt=0, lt=1e15)]
# For a named tuple, which pydantic reads from a JSON object but would write as a list.
BY_NAME = WrapSerializer(lambda fields, dump: dict(zip(fields._fields, dump(fields), strict=True)))


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class Array:
    """Annotates a NumPy array with its shape, in which -1 is any length. A file holds it as nested lists."""

    shape: tuple[int, ...]
    decimals: int | None = None  # that are written

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        serialization = core_schema.plain_serializer_function_ser_schema(self._written)
        return core_schema.no_info_plain_validator_function(self._read, serialization=serialization)

    def _read(self, values: Any) -> np.ndarray:
        try:
            array = np.array(values, float).reshape(self.shape)
        except (TypeError, ValueError, OverflowError):
            array = np.array(np.nan)
        if not np.isfinite(array).all():
            raise ValueError(f"must be {'x'.join(map(str, self.shape)).replace('-1', 'n')} numbers")
        return array

    def _written(self, array: np.ndarray) -> list:
        array = np.asarray(array)
        return (array if self.decimals is None else array.round(self.decimals)).tolist()


@contextmanager
def explained(prefix: str = "") -> Iterator[None]:
    """Turn the first fault that pydantic finds into a VolpartsError, which names the field and what it held.

    A validator's own ValueError should go on from the field's name, as in "must be positive".
    """
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]]
        field = "".join(steps).removeprefix(".") or "it"
        if fault["type"] == "extra_forbidden":
            cause = "is not a field"
        elif fault["type"].startswith("missing"):
            cause = "is missing"
        elif fault["type"] in ("model_type", "dataclass_type"):
            cause = f"must hold named fields, not {reprlib.repr(fault['input'])}"
        else:
            cause = fault["msg"].removeprefix("Value error, ")
            for subject in ("Input", "List", "String", "Tuple", "Dictionary"):
                cause = cause.replace(f"{subject} should", "must")
            if not isinstance(fault["input"], dict):
                cause += f", not {reprlib.repr(fault['input'])}"
        raise VolpartsError(f"{prefix}{field} {cause}") from error
