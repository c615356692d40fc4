"""`volparts infer`: photos in, a result file and an overlay for each out."""

import io
import sys
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm.auto import tqdm

from volparts.draw import draw_overlay, draw_stages, stacked
from volparts.errors import VolpartsError
from volparts.geometry import Camera
from volparts.io.files import write_atomically
from volparts.io.inputs import OVERLAY, STAGES, Input, list_inputs
from volparts.io.photos import Photo, open_photo
from volparts.io.selections import check_selection
from volparts.model import Model, load
from volparts.progress import progress
from volparts.settings import check_number


def infer(arguments: list[str], config: dict[str, Any]) -> int:
    output = Path(config["output"]).expanduser()
    inputs = list_inputs(arguments, output)
    if not inputs:
        raise VolpartsError(f"there are no photos in {', '.join(arguments)}")
    _check_camera(config)
    check_selection(**_selection(config))
    settings = {
        key: config[key]
        for key in ("threshold", "tolerance", "side", "largest_side", "refinement_steps")
        if config[key] is not None
    }
    model = load(config["checkpoint"], config["device"], cues=config["cues"], backbone=config["backbone"], **settings)
    output.mkdir(parents=True, exist_ok=True)

    failures = 0
    for source in progress(inputs, "Finding parts"):
        try:
            parts = _infer_one(model, source, output, config)
            if len(inputs) <= 20:
                tqdm.write(f"{source.path}: {', '.join(parts) or 'no parts'}")
        except Exception as error:  # whatever one photo does, the rest go on
            failures += 1
            named = str(error).startswith(str(source.path))
            tqdm.write(str(error) if named else f"{source.path}: {error}", sys.stderr)
    print(f"{len(inputs) - failures} of {len(inputs)} photos done; results are in {output}")
    return 1 if failures else 0


def _infer_one(model: Model, source: Input, output: Path, config: dict[str, Any]) -> list[str]:
    photo = open_photo(source.path)
    camera = _camera(photo, source, config)
    ((scene, looks),) = model.analyse([photo._replace(camera=camera)], **_selection(config))
    if config["overlay"] or config["stages"]:
        overlay = draw_overlay(photo.image, scene)
        if config["overlay"]:
            _save_picture(overlay, output / f"{source.name}{OVERLAY}")
        if config["stages"]:
            sheet = stacked([draw_stages(s.view.image, s.cues, s.regions, s.faces, s.choices, overlay) for s in looks])
            _save_picture(sheet, output / f"{source.name}{STAGES}")
    scene.save(output / f"{source.name}.json")
    return [f"{part.volume} {part.probability:.2f}" for part in scene.parts]


def _selection(config: dict[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in ("box", "point", "mask")}


def _check_camera(config: dict[str, Any]) -> None:
    if config["K"] is not None and config["fov"] is not None:
        raise VolpartsError("give K or fov, not both")
    if config["K"] is not None and len(config["K"]) != 4:
        raise VolpartsError(f"K must be four numbers, fx,fy,cx,cy, not {config['K']}")
    if config["fov"] is not None:
        check_number("fov", config["fov"], 0.01, 179)
    _camera(open_photo(Image.new("RGB", (1, 1))), Input(Path(), Path(), [[1, 0, 0], [0, 1, 0], [0, 0, 1]]), config)


def _camera(photo: Photo, source: Input, config: dict[str, Any]) -> Camera:
    """The command line's, else the manifest's, else the photo's own."""
    size, K = photo.image.size, source.K
    if config["K"] is not None:
        fx, fy, cx, cy = config["K"]
        K = [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]
    elif config["fov"] is not None:
        K = Camera.from_fov(config["fov"], size).K
    if K is not None:
        return Camera.from_opencv(K, config["distortion"], size)
    if config["distortion"] is not None:
        raise VolpartsError("distortion means nothing without the K or fov that it was calibrated with")
    return photo.camera


def _save_picture(picture: Image.Image, path: Path) -> None:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=90)
    write_atomically(path, content.getvalue())
