"""One photo in, named 3-D volumes out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from volparts.common.errors import VolpartsError

if TYPE_CHECKING:
    from volparts.geometry import Camera
    from volparts.model import Model, load
    from volparts.parts import Part
    from volparts.scene import Scene

__version__ = "0.4.0"
__all__ = ["Camera", "Model", "Part", "Scene", "VolpartsError", "load"]
_HOMES = {"Camera": "geometry", "Model": "model", "load": "model", "Part": "parts", "Scene": "scene"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `volparts --help` need not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'volparts' has no attribute '{name}'")
    return getattr(import_module(f"volparts.{_HOMES[name]}"), name)
