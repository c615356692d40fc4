"""Search by shape: recall among generated objects beside DINOv2 embeddings, and query time against the index's size.

Given a manifest whose parts have an `object_name`, it measures recall among those photos instead.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from compounds import as_scene, compound, viewed
from PIL import Image
from timing import seconds
from transformers import Dinov2Model

import volparts
from volparts.common.devices import mixed_precision
from volparts.common.progress import progress
from volparts.cues.backbone import locate_backbone
from volparts.data.manifests import read_manifest
from volparts.data.records import open_record
from volparts.retrieval import ShapeIndex

QUERY_THRESHOLD = 0.1  # as in configs/search.yaml


@torch.no_grad()
def embed(images):
    network, vectors = Dinov2Model.from_pretrained(locate_backbone(), attn_implementation="eager"), []
    for image in progress(images, "Embedding"):
        pixels = (np.array(image.resize((224, 224))) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        with mixed_precision(network.device):
            vectors.append(network(torch.from_numpy(pixels).float().permute(2, 0, 1)[None]).pooler_output[0].float())
    return torch.nn.functional.normalize(torch.stack(vectors), dim=1)


def index_of(objects):
    return ShapeIndex().added((as_scene(parts, str(number)), str(number)) for number, parts in enumerate(objects))


def recall(index, scenes):
    return np.mean([str(number) in [hit.file for hit in index.search(scene)] for number, scene in enumerate(scenes)])


def generated(model, options):
    objects = [compound(number, options.seed) for number in progress(range(options.most), "Objects")]
    truths, cameras = zip(*(viewed(objects[number], number, 1) for number in range(options.queries)), strict=True)
    images = [Image.fromarray(take()) for take in progress(cameras, "Rendering")]
    found = [model(image, truth.camera) for image, truth in zip(progress(images, "Finding parts"), truths, strict=True)]
    for count in sorted({options.subset, 10_000, options.most}):
        index = index_of(objects[:count])
        each = seconds(lambda index=index: [index.search(scene) for scene in truths], 1, time.process_time) / len(
            truths
        )
        print(f"{count} objects: recall@10 {recall(index, truths):.3f} from true parts,", end=" ")
        print(f"{recall(index, found):.3f} from pixels; {each * 1e3:.1f} ms a query", flush=True)
    stored = embed([Image.fromarray(viewed(objects[number], number, 0)[1]()) for number in range(options.subset)])
    nearest = (embed(images) @ stored.T).topk(10).indices
    share = (nearest == torch.arange(len(images))[:, None]).any(1).float().mean()
    print(f"{options.subset} objects: recall@10 {share:.3f} by DINOv2 on a picture of each, in the same paint")


def real(model, manifest):
    """Each photo whose object is in another photo too is a query. It stands for its most central part."""
    records = read_manifest(manifest, labels=True)
    photos, names = list(map(open_record, records)), np.array([record.parts[0].object_name for record in records])
    scenes = model([photo.image for photo in photos], [photo.camera for photo in photos])
    for scene in scenes:
        middle = np.array(scene.camera.size) / 2
        scene.parts = sorted(
            scene.parts, key=lambda p: np.linalg.norm(scene.camera.project(p.solid.translation).numpy() - middle)
        )[:1]
    index, vectors = (
        ShapeIndex().added((scene, str(n)) for n, scene in enumerate(scenes)),
        embed([p.image for p in photos]),
    )
    rankings = {
        "volparts": [[int(hit.file) for hit in index.search(scene, 11)] for scene in scenes],
        "DINOv2": (vectors @ vectors.T).topk(11).indices.tolist(),
    }
    queries = [number for number, name in enumerate(names) if (names == name).sum() > 1]
    for method, ranked in rankings.items():
        others = {number: [other for other in ranked[number] if other != number] for number in queries}
        shares = {k: np.mean([names[n] in names[others[n][:k]] for n in queries]) for k in (1, 5, 10)}
        print(f"{method}, {len(queries)} queries:", ", ".join(f"recall@{k} {share:.2f}" for k, share in shares.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", nargs="?", type=Path)
    parser.add_argument("--queries", type=int, default=300)
    parser.add_argument("--subset", type=int, default=600, help="the objects that are rendered for DINOv2")
    parser.add_argument("--most", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options, model = parser.parse_args(), volparts.load()
    if options.manifest:
        real(model, options.manifest)
    else:
        generated(volparts.load(threshold=QUERY_THRESHOLD), options)


if __name__ == "__main__":
    main()
