"""What --help prints."""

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

_MODEL = """\
  checkpoint=DIR           a model from `volparts train`
  cues=classic             colour edges instead of the learned cues; needs no download
  backbone=DIR             a local copy of DINOv2-small
  device=auto|cpu|cuda     and batch=N, the photos that pass through it together"""

HELP = {
    "infer": f"""\
usage: volparts infer INPUT... [key=value ...]

Writes a result file and an overlay for each photo, and a report for a batch. An INPUT is a photo, a folder, a pattern
or a JSON manifest. The same command again does only what is left.

  output=DIR               where to write (outputs/infer)
  overlay=false            write no overlays; stages=true also draws each stage of the pipeline
  threshold=P              the least probability, over all its names, of a reported part
  approximate=false        report the named parts alone, and add none for what they leave unexplained
  K=fx,fy,cx,cy            the camera; or fov=DEGREES across the longer side; and distortion=k1,k2,p1,p2,k3
  lens=fisheye             distortion is OpenCV's fisheye model; cropped=true if K is that of a crop
  box=x0,y0,x1,y1          fit the object in this box, or in several; or point=x,y, or mask=FILE
  name=sofa,lamp           your own names for those objects
  start=RESULT.json        add them to this scene, and fit again each part whose volume you changed
  up=x,y,z                 the up direction, if you know it; or ground=x,y,z,HEIGHT, which gives metres
  volume=NAME              fit this volume, whichever is the most probable
  export=glb,obj,mjcf,urdf with camera_to_world=12 NUMBERS, margin=METRES and free=true if wanted
  export_ground=false      leave the ground out of the exports
  depth=FILE               metres from a depth image; or use_depth=true for a manifest's
  depth_kind=inverse       or relative: the depth is a monocular network's, which gives shapes and no metres
  known_length=METRES      metres from the longest side of the first part; or camera_height=METRES
  shard=i/n                do share i of n, counted from 0; torchrun and srun need no setting
{_MODEL}

example: volparts infer holiday/ "IMG (1).jpg" output=out export=glb""",
    "surfaces": f"""\
usage: volparts surfaces INPUT... [key=value ...]

Writes a map of surface labels, and an overlay with a legend, for each photo.

  output=DIR               where to write (outputs/surfaces)
  overlay=false            write the label maps only
{_MODEL}

example: volparts surfaces cup.jpg output=out""",
    "index": f"""\
usage: volparts index INPUT... [key=value ...]

Stores the objects of photos, or of result files, for `volparts search`. An existing index is added to.

  output=FILE              the index (outputs/shapes.index)
{_MODEL}

example: volparts index catalogue/ output=shapes.index""",
    "search": f"""\
usage: volparts search PHOTO|RESULT [key=value ...]

Prints the stored objects whose shape is most like that of the photo's, and draws them on a contact sheet.

  index=FILE               from `volparts index` (outputs/shapes.index)
  output=DIR               where to write (outputs/search)
  top=10                   how many matches
  object=N                 which of the photo's objects; by default the one with the most parts
{_MODEL}

example: volparts search lamp.jpg index=shapes.index""",
    "train": """\
usage: volparts train [key=value ...] [-m]

Trains and writes DIR/model. The same command resumes a run that was stopped.

  output=DIR               where to write (outputs/train)
  task=parts|cues|surfaces the part CRF; a new cue network and then the CRF; or the surface labeller
  task=all                 every shipped weight, from nothing, or on the networks of checkpoint=DIR
  experiment=smoke         every step at a tiny size; experiment=ablation takes a few minutes
  vocabulary=NAME|FILE     paper, minimal, geons, or your own
  data=MANIFEST            annotated photos; data=[rendered,MANIFEST] mixes them with rendered scenes
  test=MANIFEST            also evaluate the finished model on these
  cues=learned|classic  T=64  renderer=auto|pytorch3d|torch
  seed=0  device=auto  cache=DIR  crf.scenes=N  trainer.max_epochs=N  trainer.devices=N
  -m                       sweep over comma-separated values, each job in its own folder

example: volparts train -m experiment=ablation T=16,64 seed=0,1,2 output=runs/T""",
    "evaluate": f"""\
usage: volparts evaluate MANIFEST|rendered [key=value ...]

Writes metrics with intervals, a figure of curves, confusion and calibration, and the worst cases as pictures.

  output=DIR               where to write (outputs/evaluate)
  task=surfaces            score the surface labels against the depth images; split=train|test chooses the records
  oracle=true              give the CRF the true faces
  scenes=200               for `rendered`: how many fresh scenes; and rendered.layout=single|crowd|compound|room|...
{_MODEL}

example: volparts evaluate photos/manifest.json checkpoint=runs/mine/model output=scores""",
    "summarize": """\
usage: volparts summarize SWEEP_DIR [key=value ...]

Writes summary.md, summary.csv and summary.png: the mean and spread over seeds, and the runs that failed or are missing.

  output=DIR               where to write (the sweep's folder)
  metrics=f1@0.7,...       the columns, for each test set

example: volparts summarize runs/T""",
    "vocabulary": """\
usage: volparts vocabulary NAME|FILE [output=FILE] [scenes=N [layout=compound]]

Checks a vocabulary, and draws each volume with its aspects and their faces (outputs/vocabulary.png).
With `scenes`, it draws so many of its training scenes instead.

example: volparts vocabulary mine.yaml output=mine.png""",
    "import": """\
usage: volparts import bop|labelme DIR [key=value ...]

Makes a manifest, for `train data=` and `evaluate`, of BOP scenes or of LabelMe's face polygons.

  output=FILE              the manifest (outputs/manifest.json)
  objects=FILE             for BOP: a YAML file that gives the volume of each object number
  complete=true            every part in these photos is labelled

example: volparts import bop ycbv/test objects=volumes.yaml output=ycbv.json""",
    "download": """\
usage: volparts download [output=DIR]

Fetches DINOv2-small, at a pinned revision, into Hugging Face's cache, and prints the folder of a plain copy, which can
be taken to another machine for backbone=DIR.

example: volparts download""",
}
