"""The exact ASV search beside its peers: faces found in rendered scenes, against the spaces of a cuboid's faces."""

import argparse
from importlib.util import find_spec

import torch
from scipy.spatial import cKDTree
from timing import describe, seconds

import volparts
from volparts.asv import build_spaces, signatures
from volparts.asv.search import Tree
from volparts.common.devices import choose_device
from volparts.common.tensors import select
from volparts.cues import View
from volparts.data.synthetic import render_scene
from volparts.faces import find_faces
from volparts.faces.readings import read_cues
from volparts.geometry import Cameras
from volparts.geometry.rendering import rasterizer
from volparts.vocabulary import sweep_volume

QUERIES = 4096


@torch.no_grad()
def real_queries(model):
    aspects = model.checkpoint.aspects
    settings = model.checkpoint.settings
    found = []
    for index in range(10**6):
        scene = render_scene(aspects.labels.vocabulary, "test", index)
        cues = model.front_end([View(scene.image, scene.camera)])
        if len((faces := find_faces(cues.host, aspects.detector, settings)).scores):
            views = read_cues(faces, cues, Cameras.of([scene.camera], model.device)).views
            found.append(signatures(select(views, (slice(None), None)), settings.T).vectors)
        if sum(map(len, found)) >= QUERIES:
            return torch.cat(found)[:QUERIES]


def peers(entries, device):
    """Each takes queries to the indices of their nearest entries. Building an index is not timed."""
    rows = max((2**20 if device.type == "cpu" else 2**28) // len(entries), 1)
    found = {"torch.cdist": lambda q: torch.cat([torch.cdist(own, entries).min(1).indices for own in q.split(rows)])}
    if device.type == "cpu":
        import faiss

        flat = faiss.IndexFlatL2(entries.shape[1])
        tree = cKDTree(entries.numpy())
        flat.add(entries.numpy())
        found["faiss"] = lambda q: flat.search(q.numpy(), 1)[1][:, 0]
        found["cKDTree"] = lambda q: tree.query(q.numpy(), workers=torch.get_num_threads())[1]
    elif find_spec("pytorch3d"):
        from pytorch3d.ops import knn_points

        found["knn_points"] = lambda q: knn_points(q[None], entries[None]).idx.flatten()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    device = choose_device(parser.parse_args().device)
    describe(device)
    model = volparts.load(device=device)
    vectors = real_queries(model).to(device)
    cuboid = model.checkpoint.aspects.labels.vocabulary["cuboid"]
    sweeps = {"cuboid": sweep_volume(cuboid, 30_000, rasterizer("torch"), device)}
    for size in (2500, 25_000):
        spaces = build_spaces({"cuboid": cuboid}, sweeps, 64, 16, size)[1][0].spaces
        spaces = [space for space in spaces if len(space.scale) == size]
        entries = [space.coordinates.contiguous() for space in spaces]
        queries = torch.stack([(vectors - space.mean) @ space.basis for space in spaces])
        tree = Tree.of(entries)
        others = [peers(own, device) for own in entries]
        ours = tree.nearest(queries)[..., 0]
        for own, query, found in zip(entries, queries, ours, strict=True):
            least = torch.cat([torch.cdist(block.double(), own.double()).amin(1) for block in query.split(256)])
            assert ((torch.cat(entries)[found] - query).norm(dim=1) - least).max() < 1e-4

        times = {"volparts": seconds(lambda tree=tree, queries=queries: tree.nearest(queries))}
        for name in others[0]:
            searches = [(own[name], query) for own, query in zip(others, queries, strict=True)]
            times[name] = seconds(lambda searches=searches: [search(query) for search, query in searches])
        print(f"{QUERIES} queries in each of {len(spaces)} spaces of {size} entries, ms for each space:", end=" ")
        print(", ".join(f"{name} {own / len(spaces) * 1e3:.1f}" for name, own in times.items()), flush=True)


if __name__ == "__main__":
    main()
