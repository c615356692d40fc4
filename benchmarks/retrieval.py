"""Search by shape beside DINOv2's embedding: among real photos, or among rendered objects whose paint differs."""

import argparse
import re
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import seconds
from transformers import Dinov2Model

import volparts
from volparts.common.progress import progress
from volparts.cues.backbone import MEAN, SPREAD, locate_backbone
from volparts.data.manifests import read_manifest
from volparts.data.records import open_record
from volparts.data.synthetic.compounds import make_compound
from volparts.data.synthetic.layout import aim, lower, surroundings
from volparts.data.synthetic.materials import object_material
from volparts.data.synthetic.shading import photograph
from volparts.retrieval import ShapeIndex

QUERY_THRESHOLD = 0.1  # as in configs/search.yaml
TOPS = (1, 5, 10)


@torch.no_grad()
def embed(images):
    network = Dinov2Model.from_pretrained(locate_backbone())
    vectors = []
    for image in progress(images, "Embedding"):
        pixels = (np.array(image.resize((224, 224))) / 255 - MEAN) / SPREAD
        vectors.append(network(torch.from_numpy(pixels).float().permute(2, 0, 1)[None]).pooler_output[0])
    return torch.nn.functional.normalize(torch.stack(vectors), dim=1)


def picture(vocabulary, number, view):
    """Each view of an object has its own paint, room and camera."""
    compound = make_compound(np.random.default_rng([7, number]), vocabulary, 1.3)
    rng = np.random.default_rng([number, view])
    for body in compound.bodies:
        body.material = object_material(rng, np.ptp(body.mesh.vertices.numpy(), axis=0) + 1e-3, True, False)
    lower(compound, 0)
    camera, rotation, shift = aim(rng, [compound], (384, 384), 0.85, from_above=False)
    scene_objects = [compound, *surroundings(rng, [compound], props=False)]
    for scene_object in scene_objects:
        scene_object.move(rotation, shift)
    return Image.fromarray(photograph(rng, scene_objects, camera, rotation[:, 2], studio=False).image)


def index_of(scenes):
    return ShapeIndex().added((replace(scene, file=None, path_digest=None), str(n)) for n, scene in enumerate(scenes))


def report(method, rankings, wanted, names):
    shares = [
        np.mean([name in names[ranking[:top]] for ranking, name in zip(rankings, wanted, strict=True)]) for top in TOPS
    ]
    print(
        f"{method}, {len(wanted)} queries:", ", ".join(f"recall@{k} {s:.2f}" for k, s in zip(TOPS, shares, strict=True))
    )


def rendered(model, asking, count):
    vocabulary = model.checkpoint.aspects.labels.vocabulary
    names = np.arange(count)
    stored, asked = ([picture(vocabulary, n, view) for n in progress(names, "Rendering")] for view in (0, 1))
    scenes = model(stored)
    queries = asking(asked)
    index = index_of(scenes)
    report("volparts", [[int(hit.file) for hit in index.search(query)] for query in queries], names, names)
    report("DINOv2", (embed(asked) @ embed(stored).T).topk(10).indices.tolist(), names, names)
    rng = np.random.default_rng(0)
    for size in (1000, 10_000, 100_000):  # of the same objects, stretched
        index = index_of(
            replace(scene, parts=[replace(part, size=part.size * rng.uniform(0.7, 1.4, 3)) for part in scene.parts])
            for scene in (scenes[n % count] for n in range(size))
        )
        each = seconds(lambda index=index: [index.search(query) for query in queries], 1, time.process_time) / count
        print(f"{len(index)} objects: {each * 1e3:.1f} ms a query", flush=True)


def real(model, asking, manifest, kinds):
    """A query should find another photo of its kind, or without `kinds` another of its first part's `object_name`."""
    records = read_manifest(manifest, labels=True)
    names = np.array([re.sub(r"_\d+$", "", r.path.stem) if kinds else r.parts[0].object_name for r in records])
    images, cameras = zip(*((photo.image, photo.camera) for photo in map(open_record, records)), strict=True)
    scenes = model(images, cameras)
    queries = asking(images, cameras)
    for scene in [] if kinds else scenes + queries:  # a crop stands for its most central part
        middle = np.array(scene.camera.size) / 2
        offsets = [
            np.linalg.norm(scene.camera.project(part.solid.translation).numpy() - middle) for part in scene.parts
        ]
        scene.parts = [scene.parts[n] for n in np.argsort(offsets)[:1]]
    asked = [n for n, name in enumerate(names) if (name in kinds if kinds else (names == name).sum() > 1)]
    index = index_of(scenes)
    vectors = embed(images)
    for method, rankings in {
        "volparts": [[int(hit.file) for hit in index.search(query, 20)] for query in queries],
        "DINOv2": (vectors @ vectors.T).topk(11).indices.tolist(),
    }.items():
        report(method, [[other for other in rankings[n] if other != n] for n in asked], names[asked], names)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", nargs="?", type=Path)
    parser.add_argument("--kinds", nargs="+", help="of the queries, as in the files' names: hammer for hammer_01.jpg")
    parser.add_argument("--objects", type=int, default=200)
    options = parser.parse_args()
    models = (volparts.load(), volparts.load(threshold=QUERY_THRESHOLD))
    if options.manifest:
        real(*models, options.manifest, options.kinds)
    else:
        rendered(*models, options.objects)


if __name__ == "__main__":
    main()
