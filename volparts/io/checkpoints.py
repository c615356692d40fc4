"""Checkpoints: a folder of safetensors files, and a model.json that describes and checksums them."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from volparts.aspects import Label, Labels
from volparts.asv import Space, Spaces
from volparts.crf import Potentials
from volparts.cues.decoder import Decoder
from volparts.errors import VolpartsError
from volparts.faces import FaceDetector
from volparts.files import write_atomically
from volparts.io.formats import read_versioned, write_json
from volparts.io.migrations import from_format_1
from volparts.paths import INDEX, checkpoint_folder
from volparts.settings import Settings
from volparts.surfaces import CurvatureNetwork, Labeller
from volparts.vocabulary import definitions_of, parse_vocabulary

FORMAT = 3
Tensors = dict[str, Tensor]
Module = TypeVar("Module", bound=nn.Module)


class CueNetwork(NamedTuple):
    decoder: Decoder
    description: dict[str, Any]  # its channels and width, the backbone's checksum, and the config that made it


class Shapes(NamedTuple):
    """All that follows from the vocabulary alone."""

    labels: Labels
    spaces: list[Spaces]  # by order
    detector: FaceDetector
    renderer: str

    def for_cues(self, learned: bool, device: torch.device) -> "Shapes":
        """With the spaces on a device, comparing normals only if the cues have them."""
        like = torch.zeros(0, device=device)
        return self._replace(spaces=[Spaces([space.to(like) for space in own.spaces], learned) for own in self.spaces])


@dataclass
class Checkpoint:
    shapes: Shapes
    potentials: Potentials
    cue_network: CueNetwork | None  # None for classic cues
    settings: Settings
    calibration: tuple[float, ...]  # the weights of the final verdict
    config: dict[str, Any]  # that made it; a record, never executed
    surfaces: Labeller | None = None

    def to(self, device: torch.device) -> "Checkpoint":
        self.shapes = self.shapes.for_cues(self.cue_network is not None, device)
        self.potentials.to(device)
        if self.surfaces and self.surfaces.describer.network:
            self.surfaces.describer.network.to(device)
        return self


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    fields, files = _shape_contents(checkpoint.shapes)
    fields |= {"settings": asdict(checkpoint.settings), "config": checkpoint.config, "cue_network": None}
    fields |= {"calibration": checkpoint.calibration, "without": checkpoint.potentials.without, "surfaces": None}
    files["potentials"] = checkpoint.potentials.state_dict()
    if checkpoint.surfaces:
        fields["surfaces"], files["surfaces"] = checkpoint.surfaces.description, checkpoint.surfaces.state_dict()
        if network := checkpoint.surfaces.describer.network:
            fields["curvature_network"], files["curvature"] = network.description, _halved(network.state_dict())
    if checkpoint.cue_network:
        fields["cue_network"], files["cues"] = (
            checkpoint.cue_network.description,
            _halved(checkpoint.cue_network.decoder.state_dict()),
        )
    _save(folder, fields, files)


def load_checkpoint(folder: Path) -> Checkpoint:
    try:
        return _load_checkpoint(folder)
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise VolpartsError(f"{folder / INDEX} has a missing or wrong field: {error}") from error


def _load_checkpoint(folder: Path) -> Checkpoint:
    index = _index(folder)
    if "potentials" not in index["files"]:
        raise VolpartsError(f"{folder} is not a whole model: train the rest with `volparts train checkpoint={folder}`")
    shapes, weights = load_shapes(folder), _tensors(folder, "potentials")
    if index["format"] == 1:
        index, weights = from_format_1(index, weights)
    families = [weights[f"parts.{order}.families"].tolist() for order in range(len(shapes.spaces))]
    potentials = Potentials(shapes.labels, weights["parts.0.embedding"].shape[1], index["without"], families)
    cue_network = load_cue_network(folder) if index["cue_network"] else None
    return Checkpoint(
        shapes.for_cues(cue_network is not None, torch.device("cpu")),
        _filled(potentials, weights, folder),
        cue_network,
        Settings(**index["settings"]),
        tuple(map(float, index["calibration"])),
        index["config"],
        load_labeller(folder),
    )


def load_labeller(folder: Path) -> Labeller | None:
    description = _index(folder).get("surfaces")
    if not description:
        return None
    return _filled(Labeller(description, load_curvature_network(folder)), _tensors(folder, "surfaces"), folder)


def load_curvature_network(folder: Path) -> CurvatureNetwork | None:
    description = _index(folder).get("curvature_network")
    return _filled(CurvatureNetwork(**description), _tensors(folder, "curvature"), folder) if description else None


def save_cue_network(network: CueNetwork, folder: Path) -> None:
    _save(folder, {"cue_network": network.description}, {"cues": _halved(network.decoder.state_dict())})


def load_cue_network(folder: Path) -> CueNetwork:
    description = _index(folder).get("cue_network")
    if not description:
        raise VolpartsError(f"{folder} holds no cue network: it was trained with cues=classic")
    decoder = Decoder(description["channels"], description["width"])
    return CueNetwork(_filled(decoder, _tensors(folder, "cues"), folder), description)


def save_shapes(shapes: Shapes, folder: Path) -> None:
    _save(folder, *_shape_contents(shapes))


def load_shapes(folder: Path) -> Shapes:
    index, stored = _index(folder), _tensors(folder, "spaces")
    by_order = [
        [
            Label(volume, tuple(visible), tuple(map(tuple, touching)), tuple(faces))
            for volume, visible, touching, faces in order
        ]
        for order in index["labels"]
    ]
    spaces = [
        Spaces(
            [
                Space(*(stored[f"{order}.{i}.{name}"] for name in Space._fields)).to(torch.zeros(0))
                for i in range(len(labels))
            ]
        )
        for order, labels in enumerate(by_order, 1)
    ]
    detector = _filled(FaceDetector(len(by_order[0])), _tensors(folder, "faces"), folder)
    return Shapes(Labels(parse_vocabulary(index["vocabulary"]), by_order), spaces, detector, index["renderer"])


def _shape_contents(shapes: Shapes) -> tuple[dict[str, Any], dict[str, Tensors]]:
    fields = {
        "vocabulary": definitions_of(shapes.labels.vocabulary),
        "labels": shapes.labels.by_order,
        "renderer": shapes.renderer,
    }
    spaces = {
        f"{order}.{index}.{name}": value
        for order, same_order in enumerate(shapes.spaces, 1)
        for index, space in enumerate(same_order.spaces)
        for name, value in space._asdict().items()
    }
    return fields, {"spaces": _halved(spaces), "faces": shapes.detector.state_dict()}


def _halved(tensors: Tensors) -> Tensors:
    return {name: value.half() if value.is_floating_point() else value for name, value in tensors.items()}


def _save(folder: Path, fields: dict[str, Any], files: dict[str, Tensors]) -> None:
    checksums = {}
    for name, tensors in files.items():
        content = safetensors.torch.save({key: value.cpu().contiguous() for key, value in tensors.items()})
        write_atomically(folder / f"{name}.safetensors", content)
        checksums[name] = hashlib.sha256(content).hexdigest()
    # Written last, so that it vouches for the rest.
    write_json(folder / INDEX, {"format": FORMAT, "files": checksums, **fields})


def _index(folder: Path) -> dict[str, Any]:
    return read_versioned(checkpoint_folder(folder, None) / INDEX, "checkpoint", FORMAT)


def _tensors(folder: Path, name: str) -> Tensors:
    path = folder / f"{name}.safetensors"
    if not path.is_file():
        raise VolpartsError(f"the checkpoint's weights are missing: {path}")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != _index(folder)["files"][name]:
        raise VolpartsError(f"{path} does not match {INDEX}: it is damaged, or belongs to another checkpoint")
    return safetensors.torch.load(content)


def _filled(module: Module, weights: Tensors, folder: Path) -> Module:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise VolpartsError(f"{folder}: the weights of the {type(module).__name__} do not match {INDEX}") from error
    return module.eval()
