"""`volparts infer`, from photo files to result files, beside its floor: the cue network's passes alone."""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from timing import describe, seconds
from transformers import Dinov2Model

import volparts
from volparts.cues.backbone import CELL, locate_backbone
from volparts.cues.crops import multiscale_crops
from volparts.data.inputs import list_inputs
from volparts.data.records import open_record
from volparts.geometry import Cameras


@torch.no_grad()
def floor(records, device):
    """Seconds a photo, with every core, and the sizes in cells of each pass's pictures."""
    model, passes = volparts.load(device=device), []
    predict = model.front_end.predict
    model.front_end.predict = lambda *batch: passes.append(batch) or predict(*batch)
    for photos in model.batches(map(open_record, records)):
        images, cameras = [photo.image for photo in photos], Cameras.of([photo.camera for photo in photos], device)
        multiscale_crops(images, cameras, [None] * len(photos), model.front_end, model.checkpoint.settings)
    cells = [padding.cells for _, padding in passes]
    return seconds(lambda: [predict(*batch) and None for batch in passes], 1) / len(records), cells


def run(records, count, command, *settings):
    """Seconds a photo once warm, seconds to the first result, and the most memory of all processes together."""
    with tempfile.TemporaryDirectory() as folder:
        manifest = []
        for number, record in zip(range(count), itertools.cycle(records)):
            manifest.append({"file": f"{number}{record.path.suffix}", "K": record.K})
            shutil.copy(record.path, Path(folder, manifest[-1]["file"]))
        Path(folder, "all.json").write_text(json.dumps(manifest))
        call = [sys.executable, "-m", "volparts", command, f"{folder}/all.json", f"output={folder}/out", *settings]
        start, peak = time.time(), 0
        process = psutil.Popen(call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            try:
                peak = max(peak, sum(own.memory_info().rss for own in [process, *process.children(recursive=True)]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
        suffix = ".json" if command == "infer" else ".png"
        written = np.sort([os.path.getmtime(path) for path in Path(folder, "out").glob(f"*{suffix}")])
        assert process.returncode == 0 and len(written) == count
    # The first round over the photos warms up, and the clock runs over whole rounds after it.
    warm = len(records) if count > len(records) else 0
    return (written[-1] - written[max(warm - 1, 0)]) / (count - warm), written[0] - start, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="photos, folders or a manifest")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=2, help="over the photos; a GPU needs 20 or more")
    parser.add_argument("--memory", action="store_true", help="compare 100 photos with 1,000 instead")
    options = parser.parse_args()
    records, device = [source.record for source in list_inputs(options.inputs)], f"device={options.device}"
    if options.memory:
        for count in (100, 1000):
            print(f"{count} photos: at most {run(records, count, 'infer', device)[2] / 1e9:.2f} GB", flush=True)
        return

    chosen = volparts.load(device=options.device).device
    describe(chosen)
    network, pixels = Dinov2Model.from_pretrained(locate_backbone()).to(chosen), torch.rand(1, 3, 336, 336).to(chosen)
    with torch.no_grad():
        plain = seconds(lambda: network(pixels), 10)
    least, passes = floor(records, chosen)
    sides = CELL * np.sqrt(np.concatenate(passes).prod(1))
    print(f"One float32 pass of DINOv2-small at 336 px: {plain * 1e3:.0f} ms")
    print(f"Floor: {len(sides)} pictures for {len(records)} photos, in {len(passes)} passes,", end=" ")
    print(f"of {min(sides):.0f} to {max(sides):.0f} px (mean {np.mean(sides):.0f}): {least * 1e3:.0f} ms a photo")
    for name, command, overlay in [
        ("Parts", "infer", False),
        ("With overlays", "infer", True),
        ("Surfaces", "surfaces", False),
    ]:
        each, first, _ = run(records, options.rounds * len(records), command, device, f"overlay={overlay}")
        print(f"{name}: {each * 1e3:.0f} ms a photo, {1 / each:.1f} a second; {each / least:.2f} floors,", end=" ")
        print(f"{each / plain:.2f} float32 passes; first result after {first:.0f} s", flush=True)


if __name__ == "__main__":
    main()
