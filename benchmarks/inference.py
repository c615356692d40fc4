"""`volparts infer`, from photo files to result files, beside its floor: the cue network's passes alone."""

import argparse
import itertools
import json
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import command, describe, seconds, table
from transformers import Dinov2Model

import volparts
from volparts.common.memory import keep_freed_memory
from volparts.cues.backbone import CELL, locate_backbone
from volparts.cues.crops import multiscale_crops
from volparts.data.inputs import list_inputs
from volparts.data.records import open_record
from volparts.geometry import Cameras


@torch.no_grad()
def floor(records, device):
    """Seconds a photo, with every core, and the sizes in cells of each pass's pictures."""
    model = volparts.load(device=device)
    passes = []
    predict = model.front_end.predict
    model.front_end.predict = lambda *batch: passes.append(batch) or predict(*batch)
    for photos in model.batches(map(open_record, records)):
        images = [photo.image for photo in photos]
        cameras = Cameras.of([photo.camera for photo in photos], device)
        multiscale_crops(images, cameras, model.front_end, model.checkpoint.settings)
    cells = [padding.cells for _, padding in passes]
    return seconds(lambda: [predict(*batch) and None for batch in passes], 1) / len(records), cells


def run(records, count, *settings, **options):
    """Seconds a photo once warm, seconds to the first result, and the most memory of all processes together."""
    with tempfile.TemporaryDirectory() as folder:
        manifest = []
        for number, record in zip(range(count), itertools.cycle(records)):
            manifest.append({"file": f"{number}{record.path.suffix}", "K": record.K})
            shutil.copy(record.path, Path(folder, manifest[-1]["file"]))
        Path(folder, "all.json").write_text(json.dumps(manifest))
        timed = command("infer", f"{folder}/all.json", f"output={folder}/out", "cropped=true", *settings, **options)
        written = np.sort([os.path.getmtime(path) for path in Path(folder, "out").glob("*.json")])
        assert len(written) == count
    # The first round over the photos warms up, and the clock runs over whole rounds after it.
    warm = len(records) if count > len(records) else 0
    return (written[-1] - written[max(warm - 1, 0)]) / (count - warm), written[0] - timed.start, timed.memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="photos, folders or a manifest")
    parser.add_argument("--cluttered", nargs="+", help="the same, of cluttered scenes")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=2, help="over the photos; a GPU needs 20 or more")
    parser.add_argument("--memory", type=int, help="compare so many photos with ten times as many, instead")
    options = parser.parse_args()
    records = [source.record for source in list_inputs(options.inputs)]
    device = f"device={options.device}"
    if options.memory:
        row = table("Photos", "GB, in all processes")
        for count in (options.memory, 10 * options.memory):
            row(f"{count:,}", f"{run(records, count, device, 'overlay=false')[2] / 1e9:.2f}")
        return

    model = volparts.load(device=options.device)
    describe(model.device)
    alone = np.median([seconds(partial(model, record.path), 1) for record in records[::4]])
    keep_freed_memory()  # as the command does, so that it has no edge over its floor
    network = Dinov2Model.from_pretrained(locate_backbone()).to(model.device)
    with torch.no_grad():
        plain = seconds(partial(network, torch.rand(1, 3, 336, 336, device=model.device)), 10)
    least, passes = floor(records, model.device)
    sides = CELL * np.sqrt(np.concatenate(passes).prod(1))
    print(f"The floor is {len(passes)} passes of {len(sides)} pictures, of {sides.mean():.0f} px on average")
    row = table("", "ms a photo", "A second", "Floors", "Float32 passes")

    def speed(name, each):
        row(name, f"{each * 1e3:.1f}", f"{1 / each:.1f}", f"{each / least:.2f}", f"{each / plain:.2f}")

    speed("The floor", least)
    speed("A float32 pass of DINOv2-small at 336 px", plain)
    count = options.rounds * len(records)
    firsts = []
    for name, overlay in [("`infer overlay=false`", False), ("`infer`", True)]:
        each, first, _ = run(records, count, device, f"overlay={overlay}")
        speed(name, each)
        firsts.append(first)
    if model.device.type == "cpu":
        program = [str(Path(__file__).with_name("float32.py"))]
        speed(
            "`infer overlay=false`, without bfloat16", run(records, count, device, "overlay=false", program=program)[0]
        )
    if options.cluttered:
        scenes = [source.record for source in list_inputs(options.cluttered)]
        speed("Cluttered scenes", run(scenes, max(count, 2 * len(scenes)), device, "overlay=false")[0])
    speed("`model(photo)`, the median", alone)
    bare = min(command(program=("-c", "import torch")).seconds for _ in range(3))
    row = table("First result", "s", "Imports of torch")
    for name, first in [("Of one photo", min(run(records, 1, device)[1] for _ in range(3))), ("Of many", min(firsts))]:
        row(name, f"{first:.1f}", f"{first / bare:.1f}")


if __name__ == "__main__":
    main()
