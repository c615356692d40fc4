"""What --help prints."""

HELP = {
    "volparts": """\
One photo in, named 3-D volumes out.

  volparts infer INPUT... output=DIR   find the parts in photos, folders or a manifest
  volparts train output=DIR            train a model on rendered scenes
  volparts download                    fetch the backbone, for a machine that will be offline

Each command takes --help.""",
    "infer": """\
usage: volparts infer INPUT... [key=value ...]

Writes a result file and an overlay for each photo. An INPUT is a photo, a folder, a pattern or a JSON manifest.

  output=DIR               where to write (outputs/infer)
  stages=true              also draw each stage of the pipeline
  overlay=false            write result files only
  threshold=P              the least probability of a reported part
  tolerance=RADII          how far an outline may lie from a model face
  K=fx,fy,cx,cy            the camera; or fov=DEGREES across the longer side
  distortion=k1,k2,p1,p2,k3
  box=x0,y0,x1,y1          find only the object in this box; or point=x,y, or mask=FILE
  cues=classic             colour edges instead of the learned cues; needs no download
  checkpoint=DIR           a model from `volparts train`
  backbone=DIR             a local copy of DINOv2-small
  device=auto|cpu|cuda

example: volparts infer holiday/ "IMG (1).jpg" output=out stages=true""",
    "train": """\
usage: volparts train [key=value ...] [-m]

Trains on rendered scenes and writes DIR/model. The same command resumes a run that was stopped.

  output=DIR               where to write (outputs/train)
  task=parts|cues          the CRF alone, or a new cue network and then the CRF
  experiment=smoke         every step at a tiny size
  vocabulary=NAME|FILE     the volumes to find (paper)
  cues=learned|classic
  T=64                     points on each contour of an ASV
  renderer=auto|pytorch3d|torch
  seed=0  device=auto  cache=DIR  crf.scenes=N  trainer.max_epochs=N
  -m                       sweep over comma-separated values, each job in its own folder

example: volparts train vocabulary=mine.yaml output=runs/mine""",
    "download": """\
usage: volparts download

Fetches DINOv2-small into Hugging Face's cache, and prints its folder, which backbone=DIR accepts.""",
}
