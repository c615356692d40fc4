defaults:
  - _self_
  - hydra: quiet
  - experiment: null

task: parts # or cues, which trains a new cue network first
output: outputs/train
seed: 0 # of the initial weights and the order of the data; the scenes are the same for every seed

vocabulary: paper # a shipped name or a YAML file
T: 64 # points on each contour of an ASV
cues: learned # or classic
checkpoint: null # whose cue network to use; null is the shipped one
backbone: null # a folder with DINOv2-small; null fetches it from Hugging Face
renderer: auto # of the views for the ASV spaces: pytorch3d if it is installed, else torch

device: auto
workers: null # processes that prepare data; null is one for each core, up to 8
cache: ~/.cache/volparts

spaces:
  views: 2500 # of each volume for each of its surfaces, up to three
  entries: 2500 # at most, in each label's space
  components: 16 # kept by PCA
  classifier_steps: 4000

# Stored in the checkpoint as its defaults.
inference:
  side: 256 # photos are resized to about the area of a square of this side
  largest_side: 512 # of the second, closer look at small objects; 0 takes none
  tolerance: 0.12 # how far a cycle may lie from a model face, as RMS distance in radii
  cycle_budget: 200 # cycles traced in one photo
  most_faces: 64 # hypotheses kept
  crf_budget: 6000 # terms in the circuit of one component of the graph
  threshold: 0.55 # the least probability of a reported part
  refinement_steps: 12 # 0 keeps the ASV look-up's answer

crf:
  scenes: 4000
  validation_scenes: 300
  calibration_scenes: 400
  epochs: 12
  batch: 16
  width: 64
  learning_rate: 0.004

cue_network:
  vocabulary: geons
  scenes: 14000
  validation_scenes: 128
  epochs: 6
  batch: 12
  width: 160
  learning_rate: 0.003

# Passed to Lightning's Trainer. Any other of its arguments can be set too.
trainer:
  max_epochs: null # null is the task's own `epochs`
  max_steps: null
  enable_progress_bar: true
