defaults:
  - _self_
  - hydra: quiet

output: outputs/infer
overlay: true
stages: false # also draw cues, regions, hypotheses and chosen faces

checkpoint: null # null is the shipped one
cues: null # learned or classic; null is the checkpoint's own, and learned for the shipped one
backbone: null # a folder with DINOv2-small; null fetches it from Hugging Face
device: auto
cache: null # accepted by every command; inference caches nothing

# The camera. Without these: a manifest's K, else EXIF, else 45 degrees across the longer side.
K: null # fx,fy,cx,cy
fov: null # degrees across the longer side
distortion: null # k1,k2,p1,p2,k3

# One of these limits the search to one object.
box: null # x0,y0,x1,y1
point: null # x,y
mask: null # a picture of the photo's size, not black on the object

# null is the checkpoint's own; train.yaml explains each.
threshold: null
tolerance: null
side: null
largest_side: null
refinement_steps: null
