# @package _global_
# For commands that read photos.
batch: null # photos that pass through the tensor stages together; null suits the device
workers: null # processes; null suits the device and the number of photos, and 0 is this process alone

# The camera. Without these: a manifest's K, else EXIF, else an estimate.
K: null # fx,fy,cx,cy
fov: null # degrees across the longer side
distortion: null # k1,k2,p1,p2,k3; for a fisheye k1,k2,k3,k4
lens: standard # or fisheye: which of OpenCV's models was calibrated
cropped: false # true if the photos are crops, so that K's principal point may lie anywhere

# null is the checkpoint's own.
threshold: null # the least probability of a named part, summed over its names
approximate: null # false reports the named parts alone, and adds none for what they leave unexplained
# `volparts train --help` explains these.
tolerance: null
side: null
largest_side: null
refinement_steps: null
scene_steps: null
