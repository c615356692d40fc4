"""Where the configs and the shipped weights are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

from volparts.common.errors import VolpartsError
from volparts.common.outputs import finish_writing

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent

CONFIGS = _ROOT / "configs"
CHECKPOINTS = _ROOT / "checkpoints"
INDEX = "model.json"  # of a checkpoint
JOBS = ".jobs"  # in the folder of a sweep


def checkpoint_folder(checkpoint: str | Path | None, cues: str | None) -> Path:
    """Return the user's, or the shipped one for these cues."""
    if cues not in (None, "learned", "classic"):
        raise VolpartsError(f"cues must be learned or classic, not {cues}")
    folder = CHECKPOINTS / (cues or "learned") if checkpoint is None else Path(checkpoint).expanduser()
    finish_writing(folder / INDEX)
    if not (folder / INDEX).is_file():
        hint = f"; did you mean {folder / 'model'}?" if (folder / "model" / INDEX).is_file() else ""
        raise VolpartsError(f"{folder} is not a checkpoint: it has no {INDEX}{hint}")
    return folder


def vocabulary_file(name_or_path: str | Path) -> Path:
    shipped = {path.stem: path for path in sorted((CONFIGS / "vocabularies").glob("*.yaml"))}
    path = shipped.get(str(name_or_path), Path(name_or_path).expanduser())
    if not path.is_file():
        raise VolpartsError(f"vocabulary {name_or_path} is neither a file nor one of {', '.join(shipped)}")
    return path
