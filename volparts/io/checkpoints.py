"""Checkpoints: a folder of safetensors files, and a model.json that describes and checksums them."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from volparts.asv import Space, Spaces
from volparts.common.errors import VolpartsError
from volparts.common.outputs import write_together
from volparts.common.paths import INDEX, checkpoint_folder
from volparts.components import AspectDatabase, Checkpoint, CueNetwork
from volparts.config import Settings
from volparts.crf import Potentials
from volparts.cues.decoder import Decoder
from volparts.faces import FaceDetector
from volparts.fitting.rescoring import Weights
from volparts.io.constants import built_in_constants
from volparts.io.formats import json_bytes, read_versioned
from volparts.io.migrations import current_index, current_potentials
from volparts.surfaces import CurvatureNetwork, Labeller
from volparts.vocabulary import Label, Labels, definitions_of, parse_vocabulary

FORMAT = 5
Tensors = dict[str, Tensor]
Module = TypeVar("Module", bound=nn.Module)


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    fields, files = _aspect_contents(checkpoint.aspects)
    fields |= {
        "settings": asdict(checkpoint.settings),
        "config": checkpoint.config,
        "calibration": checkpoint.calibration._asdict(),
        "inputs": checkpoint.potentials.inputs,
        "cue_network": None,
        "surfaces": None,
    }
    files["potentials"] = checkpoint.potentials.state_dict()
    if checkpoint.cue_network:
        fields["cue_network"] = checkpoint.cue_network.description
        files["cues"] = _halved(checkpoint.cue_network.decoder.state_dict())
    if checkpoint.surfaces:
        fields["surfaces"] = checkpoint.surfaces.description
        files["surfaces"] = checkpoint.surfaces.state_dict()
        if network := checkpoint.surfaces.describer.network:
            fields["curvature_network"] = network.description
            files["curvature"] = _halved(network.state_dict())
    _save(folder, fields, files)


def load_checkpoint(folder: Path) -> Checkpoint:
    try:
        return _load_checkpoint(folder)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise VolpartsError(f"{folder / INDEX} has a missing or wrong field: {error}") from error


def _load_checkpoint(folder: Path) -> Checkpoint:
    index = _index(folder)
    if "potentials" not in index["files"]:
        raise VolpartsError(f"{folder} is not a whole model: train the rest with `volparts train checkpoint={folder}`")
    aspects = load_aspects(folder)
    weights = current_potentials(index, _tensors(folder, "potentials"))
    families = [weights[f"parts.{order}.families"].tolist() for order in range(len(aspects.spaces))]
    potentials = Potentials(aspects.labels, weights["parts.0.embedding"].shape[1], index["inputs"], families)
    cue_network = load_cue_network(folder) if index["cue_network"] else None
    return Checkpoint(
        aspects=aspects.for_cues(cue_network is not None, torch.device("cpu")),
        potentials=_filled(potentials, weights, folder),
        cue_network=cue_network,
        settings=Settings.parse(index["settings"]),
        calibration=Weights(**{name: float(value) for name, value in index["calibration"].items()}),
        config=index["config"],
        surfaces=load_labeller(folder),
    )


def load_labeller(folder: Path) -> Labeller | None:
    index = _index(folder)
    if not index.get("surfaces"):
        return None
    network = None
    if "curvature_network" in index:
        network = _filled(CurvatureNetwork(**index["curvature_network"]), _tensors(folder, "curvature"), folder)
    return _filled(Labeller(index["surfaces"], network), _tensors(folder, "surfaces"), folder)


def save_cue_network(network: CueNetwork, folder: Path) -> None:
    _save(folder, {"cue_network": network.description}, {"cues": _halved(network.decoder.state_dict())})


def load_cue_network(folder: Path) -> CueNetwork:
    description = _index(folder).get("cue_network")
    if not description:
        raise VolpartsError(f"{folder} holds no cue network: it was trained with cues=classic")
    decoder = Decoder(description["channels"], description["width"], description["traits"], description["solids_width"])
    return CueNetwork(_filled(decoder, _tensors(folder, "cues"), folder), description)


def save_aspects(aspects: AspectDatabase, folder: Path) -> None:
    _save(folder, *_aspect_contents(aspects))


def load_aspects(folder: Path) -> AspectDatabase:
    index = _index(folder)
    stored = _tensors(folder, "spaces")
    by_order = [
        [
            Label(volume, tuple(visible), tuple(map(tuple, touching)), tuple(faces))
            for volume, visible, touching, faces in order
        ]
        for order in index["labels"]
    ]
    spaces = [
        Spaces([Space(*(stored[f"{order}.{i}.{name}"] for name in Space._fields)) for i in range(len(labels))]).float()
        for order, labels in enumerate(by_order, 1)
    ]
    detector = _filled(FaceDetector(len(by_order[0])), _tensors(folder, "faces"), folder)
    return AspectDatabase(Labels(parse_vocabulary(index["vocabulary"]), by_order), spaces, detector, index["renderer"])


def _aspect_contents(aspects: AspectDatabase) -> tuple[dict[str, Any], dict[str, Tensors]]:
    fields = {
        "vocabulary": definitions_of(aspects.labels.vocabulary),
        "labels": aspects.labels.by_order,
        "renderer": aspects.renderer,
    }
    spaces = {
        f"{order}.{index}.{name}": value
        for order, same_order in enumerate(aspects.spaces, 1)
        for index, space in enumerate(same_order.spaces)
        for name, value in space._asdict().items()
    }
    return fields, {"spaces": _halved(spaces), "faces": _halved(aspects.detector.state_dict())}


def _halved(tensors: Tensors) -> Tensors:
    return {name: value.half() if value.is_floating_point() else value for name, value in tensors.items()}


def _save(folder: Path, fields: dict[str, Any], files: dict[str, Tensors]) -> None:
    contents = {}
    checksums = {}
    for name, tensors in files.items():
        content = safetensors.torch.save({key: value.cpu().contiguous() for key, value in tensors.items()})
        contents[f"{name}.safetensors"] = content
        checksums[name] = hashlib.sha256(content).hexdigest()
    contents[INDEX] = json_bytes({"format": FORMAT, "files": checksums, "constants": built_in_constants(), **fields})
    write_together(folder / INDEX, contents)


def _index(folder: Path) -> dict[str, Any]:
    index = current_index(read_versioned(checkpoint_folder(folder, None) / INDEX, "checkpoint", FORMAT))
    for stage, values in built_in_constants().items():
        if index["constants"][stage] != values:
            raise VolpartsError(f"{folder} was trained with other built-in constants for {stage} than {values}")
    return index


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
