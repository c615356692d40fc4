defaults:
  - infer_types
  - shared/model
  - shared/photos
  - _self_
  - hydra: quiet

output: outputs/infer
overlay: true # draw the parts on each photo
stages: false # also draw cues, regions, hypotheses and chosen faces
report: null # report.html and parts.csv; null writes them for more than one photo
shard: null # i/n does share i of n, counted from 0; null follows torchrun or srun

# One of these points out objects. Each gets its parts, and nothing else does.
box: null # x0,y0,x1,y1, or several as [x0,y0,x1,y1],[x0,y0,x1,y1]
point: null # x,y, or several
mask: null # a picture of the photo's size: bright or opaque on one object, or with a label for each
name: null # your own name for the object; for several, their names with commas between them
use_prompts: true # false ignores the box, point, mask and name of a manifest's records
volume: null # the volume that the parts must be
start: null # a result file of the photo, to add to or to fit again
up: null # x,y,z of the up direction, in the camera's frame

# One of these gives metres.
depth: null # a registered depth image
use_depth: false # the manifest's depth images
known_length: null # METRES[,PART[,AXIS]]; by default the longest side of the most probable part
camera_height: null # metres over the ground
ground: null # x,y,z of the ground's normal, and the camera's height in metres
depth_kind: metres # or relative or inverse, as monocular networks give; these two give no metres
depth_scale: null # metres per unit; null is the manifest's, else 0.001

export: [] # any of glb, obj, mjcf and urdf
camera_to_world: null # the 12 or 16 numbers of a rigid transform, row by row; null stands the scene on its ground
margin: 0.0 # metres added round the shapes of mjcf and urdf
free: false # in mjcf and urdf, each object is a free body with mass
export_ground: true # false leaves the ground out of every export
