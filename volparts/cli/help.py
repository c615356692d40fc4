"""What --help prints. Each setting is described once, in its command's config file."""

import re

from volparts.common.paths import CONFIGS

OVERVIEW = """\
One photo in, named 3-D volumes out.

  volparts infer INPUT... output=DIR      find the parts in photos, folders or a manifest
  volparts surfaces INPUT... output=DIR   label surfaces flat, peak, pit, ridge, valley or saddle
  volparts index INPUT... output=FILE     store objects for search by shape
  volparts search PHOTO index=FILE        find the stored objects of most like shape
  volparts train output=DIR               train a model
  volparts evaluate MANIFEST output=DIR   measure a model against labels
  volparts summarize SWEEP_DIR            one table and plot for a sweep
  volparts vocabulary NAME|FILE           draw a vocabulary's volumes, aspects and faces
  volparts import bop|labelme DIR         make a manifest of other tools' labels
  volparts download                       fetch the backbone, for a machine that will be offline

Each command takes --help, and --cfg job to print its settings."""

USAGE = {
    "infer": """\
usage: volparts infer INPUT... [key=value ...]

Writes a result file and an overlay for each photo, and a report for a batch. An INPUT is a photo, a folder, a pattern
or a JSON manifest. The same command again does only what is left.

example: volparts infer holiday/ "IMG (1).jpg" output=out export=glb""",
    "surfaces": """\
usage: volparts surfaces INPUT... [key=value ...]

Writes a map of surface labels, and an overlay with a legend, for each photo.

example: volparts surfaces cup.jpg output=out""",
    "index": """\
usage: volparts index INPUT... [key=value ...]

Stores the objects of photos, or of result files, for `volparts search`. An existing index is added to.

example: volparts index catalogue/ output=shapes.index""",
    "search": """\
usage: volparts search PHOTO|RESULT [key=value ...]

Prints the stored objects whose shape is most like that of the photo's, and draws them on a contact sheet.

example: volparts search lamp.jpg index=shapes.index""",
    "train": """\
usage: volparts train [key=value ...] [-m]

Trains a model into `output`. The same command resumes a run that was stopped. A key within a group is written
crf.scenes=100. experiment=smoke runs every step at a tiny size, and experiment=ablation in a few minutes. With -m,
comma-separated values make a sweep, with each job in its own folder.

example: volparts train -m experiment=ablation T=16,64 seed=0,1,2 output=runs/T""",
    "evaluate": """\
usage: volparts evaluate MANIFEST|rendered [key=value ...]

Writes metrics with intervals, a figure of curves, confusion and calibration, and the worst cases as pictures.

example: volparts evaluate photos/manifest.json checkpoint=runs/mine/model output=scores""",
    "summarize": """\
usage: volparts summarize SWEEP_DIR [key=value ...]

Writes summary.md, summary.csv and summary.png: the mean and spread over seeds, and the runs that failed or are missing.

example: volparts summarize runs/T""",
    "vocabulary": """\
usage: volparts vocabulary NAME|FILE [output=FILE] [scenes=N [layout=compound]]

Checks a vocabulary, and draws each volume with its aspects and their faces (outputs/vocabulary.png).
With `scenes`, it draws so many of its training scenes instead.

example: volparts vocabulary mine.yaml output=mine.png""",
    "import": """\
usage: volparts import bop|labelme DIR [key=value ...]

Makes a manifest, for `train data=` and `evaluate`, of BOP scenes or of LabelMe's face polygons.

example: volparts import bop ycbv/test objects=volumes.yaml output=ycbv.json""",
    "download": """\
usage: volparts download [output=DIR]

Fetches DINOv2-small, at a pinned revision, into Hugging Face's cache, and prints the folder of a plain copy, which can
be taken to another machine for backbone=DIR.

example: volparts download""",
}


def help_of(command: str) -> str:
    """Return a command's usage, and then its settings with their defaults and descriptions."""
    own = (CONFIGS / f"{command}.yaml").read_text("utf-8")
    shared = [(CONFIGS / f"{name}.yaml").read_text("utf-8") for name in re.findall(r"- (shared/\w+)", own)[::-1]]
    # What is left out is meant for Hydra.
    settings = [re.sub(r"(?m)^(defaults:|  - .*|# @package .*)\n", "", text).strip() for text in (own, *shared)]
    return "\n\n".join([USAGE[command], "The settings, each given as key=value, and their defaults:", *settings])
