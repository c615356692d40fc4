"""How many objects stand still as free bodies in MuJoCo, for the photos of a manifest with K and depth."""

import argparse
import tempfile
from pathlib import Path

import mujoco
import numpy as np

import volparts
from volparts.common.progress import progress
from volparts.data.manifests import read_manifest

SECONDS = 2
STILL = 0.01  # metres


def movements(scene):
    with tempfile.TemporaryDirectory() as folder:
        scene.export(f"{folder}/scene.xml", free=True)
        model = mujoco.MjModel.from_xml_path(f"{folder}/scene.xml")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    start = data.xipos.copy()
    mujoco.mj_step(model, data, round(SECONDS / model.opt.timestep))
    return np.linalg.norm(data.xipos - start, axis=1)[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    records = read_manifest(parser.parse_args().manifest)
    model = volparts.load()
    moved = []
    for record in progress(records, "Photos"):
        scene = model(record.path, record.K, depth=record.depth, depth_scale=record.depth_scale)
        moved += [*movements(scene)] if scene.ground else [np.inf] * len({part.object for part in scene.parts})
    print(f"{np.mean(np.less(moved, STILL)):.1%} of {len(moved)} objects move under {STILL} m in {SECONDS} s")


if __name__ == "__main__":
    main()
