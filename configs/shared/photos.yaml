# @package _global_
# For commands that read photos.
workers: null # processes; null suits the device and the number of photos, and 0 is this process alone

# The camera. Without these: a manifest's K, else EXIF, else 45 degrees across the longer side.
K: null # fx,fy,cx,cy
fov: null # degrees across the longer side
distortion: null # k1,k2,p1,p2,k3

# null is the checkpoint's own; train.yaml explains each.
threshold: null
tolerance: null
side: null
largest_side: null
refinement_steps: null
