"""Every command, from its start to its end, on small inputs and on ten times as many."""

import argparse
import itertools
import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from timing import command, seconds, table

import volparts
from volparts.data.inputs import list_inputs
from volparts.data.synthetic import render_scene


def folder_of(files, count, folder):
    folder.mkdir()
    for number, file in zip(range(count), itertools.cycle(files)):
        shutil.copy(file, folder / f"{number}{file.suffix}")
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="photos, folders or a manifest")
    parser.add_argument("--count", type=int, default=20)
    options = parser.parse_args()
    home = Path(tempfile.mkdtemp())
    files = [source.record.path for source in list_inputs(options.inputs)][::3]
    counts = (options.count, 10 * options.count)
    model = volparts.load()
    vocabulary = model.checkpoint.aspects.labels.vocabulary
    start = time.perf_counter()
    crowds = [render_scene(vocabulary, "test", number, layout="crowd", size=(640, 480)) for number in range(10)]
    rendering = (time.perf_counter() - start) / len(crowds)
    grain = np.random.default_rng(0).normal(0, 3, (3000, 4000, 1))
    for number, (crowd, file) in enumerate(zip(crowds, itertools.cycle(files))):
        Image.fromarray(crowd.image).save(home / f"crowd{number}.jpg", quality=90)
        large = np.asarray(Image.open(file).convert("RGB").resize((4000, 3000))) + grain
        Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(home / f"large{number}.jpg", quality=92)
    kinds = {"photos": files, "crowds": sorted(home.glob("crowd*")), "large": sorted(home.glob("large*"))}
    for (kind, pictures), count in itertools.product(kinds.items(), counts):
        folder_of(pictures, count, home / f"{kind}{count}")

    calls = {
        "`infer`, with overlays and the report": "infer photos{n} output=a{n}",
        "The same again, with nothing to do": "infer photos{n} output=a{n}",
        "With GLB and OBJ": "infer photos{n} output=b{n} export=glb,obj",
        "12-megapixel photos": "infer large{n} output=c{n}",
        "Crowds": "infer crowds{n} output=d{n}",
        "`surfaces`": "surfaces photos{n} output=e{n}",
        "`index`, of result files": "index a{n} output=f{n}.index",
        "`search`, for one photo among them": "search photos{n}/0" + files[0].suffix + " index=f{n}.index output=g{n}",
        "`evaluate rendered`": "evaluate rendered scenes={n} output=h{n}",
    }
    os.chdir(home)
    row = table("", *(f"{count}: s" for count in counts), "GB")
    for name, call in calls.items():
        runs = [command(*call.format(n=count).split()) for count in counts]
        row(name, *(f"{run.seconds:.1f}" for run in runs), f"{runs[-1].memory / 1e9:.1f}")

    row = table("In Python", "ms")
    scene = model(crowds[0].image, crowds[0].camera, depth=crowds[0].depth)
    row("Rendering a crowd at 640x480", f"{rendering * 1e3:.0f}")
    for suffix in ("json", "glb", "obj", "mjcf", "urdf"):
        write = partial(scene.save if suffix == "json" else scene.export, f"crowd.{suffix}")
        row(f"Its {len(scene.parts)} parts as {suffix.upper()}", f"{seconds(write) * 1e3:.0f}")
    row("Its surface labels", f"{seconds(partial(model.surfaces, crowds[0].image), 2) * 1e3:.0f}")
    (home / "many").mkdir()
    for number in range(100_000):
        (home / "many" / f"{number}.jpg").touch()
    row("Listing a folder of 100,000 photos", f"{seconds(partial(list_inputs, ['many']), 1) * 1e3:.0f}")
    shutil.rmtree(home)


if __name__ == "__main__":
    main()
