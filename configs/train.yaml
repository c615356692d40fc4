defaults:
  - train_types
  - _self_
  - hydra: quiet
  - experiment: null

# cues trains a cue network first; surfaces trains the surface labeller; all makes every shipped weight.
task: parts
output: outputs/train
seed: 0 # of the initial weights and the order of the data; the scenes are the same for every seed

vocabulary: paper # a shipped name or a YAML file
data: rendered # or a manifest, or a list such as [rendered,photos.json]
test: [] # manifests on which to evaluate the finished model
T: 64 # points on each contour of an ASV
cues: learned # or classic
checkpoint: null # whose networks and surface labeller to use; null is the shipped one, or with task=all none
backbone: null # a folder with DINOv2-small; null fetches it from Hugging Face
renderer: auto # of the views for the ASV spaces: pytorch3d if it runs on the device, else torch

device: auto # or cpu, cuda, cuda:1 or mps
workers: null # processes that prepare data; null is one for each core, up to 8
cache: ~/.cache/volparts

spaces:
  entries: 2500 # at most, in each label's space
  views: ${.entries} # of each volume for each of its surfaces, up to three
  components: 16 # kept by PCA
  classifier_steps: 4000

# Stored in the checkpoint as its defaults.
inference:
  side: 256 # photos are resized to about the area of a square of this side
  largest_side: 512 # of the closer crops of small objects; 0 takes none
  tolerance: 0.18 # how far a cycle may lie from a model face, as RMS distance in radii
  cycle_budget: 200 # cycles traced in one photo
  most_faces: 64 # hypotheses kept
  crf: true # false scores each hypothesis alone, with no cliques and no conflicts
  pairs: true # cliques of two faces. Without them, a part is one face
  triples: true # cliques of three
  crf_budget: 6000 # terms in the circuit of one component of the graph
  threshold: 0.75 # the least probability of a reported part, summed over its names
  refinement_steps: 8 # of the solver for each named part; 0 keeps the ASV look-up's answer, and takes no scene steps
  scene_steps: 6 # in which a photo's parts, ground and focal length are fitted together; 0 leaves each where its own fit put it
  approximate: true # fill what the named parts leave unexplained; false reports the named parts alone

# The groups of features that the potentials see.
features:
  distances: true # ASV distances and distance sets
  boundaries: true # the strength of boundaries and creases
  complexity: true # of a face's contour
  alignment: true # of neighbouring faces' contours
  regions: true # foreground, area, and the face detector's opinion
  normals: true
  traits: true # geon attributes, and whether a face is on a compound object

crf:
  # separate trains each potential as a classifier of its own, as in the paper.
  # end_to_end adds an epoch in which the likelihood trains the cue decoder too.
  objective: joint
  scenes: 4000
  validation_scenes: 300
  calibration_scenes: 400
  test_scenes: 100
  compounds: true # false leaves compound objects out of the scenes that the potentials learn from
  photo_repeats: 4 # how often an epoch shows each annotated photo, when they are mixed with rendered scenes
  epochs: 12
  batch: 16
  width: 64
  learning_rate: 0.004

cue_network:
  further: false # true goes on training the network of `checkpoint`, on scenes that it has not seen
  vocabulary: geons
  # These replace the vocabulary's own, so that most of the network goes to the volumes that photos often hold.
  weights: {cone: 0.25, wedge: 0.3, hexagonal_prism: 0.35, tapered_cuboid: 0.3, bent_cylinder: 0.25, bent_cuboid: 0.2}
  scenes: 14000
  validation_scenes: 128
  epochs: 6
  batch: 12
  width: 160 # of a new network
  solids_width: 256 # of its branch for masks, depth, thickness and curvature
  learning_rate: 0.003

surfaces:
  features: cues # or paper
  superpixels: edges # follow the cues' boundaries and creases; or colour
  pairwise: true
  poor_fit: 0.05 # a patch is unlabelled if its quadric misses its depth by more than this many radii, RMS
  scenes: 600
  validation_scenes: 60
  epochs: 10
  batch: 8
  learning_rate: 0.004
  ridge: 200.0 # the penalty on the squared weights, against the log likelihood of all labelled patches
  balance: 0.3 # 0 picks the most probable label; 1 treats all labels as equally common
  # These two apply to a labeller on the cues that learns from rendered scenes alone.
  network_share: 0.7 # of the cue network's own opinion in the result, beside the CRF's
  part_weights: {flat: 0.5, ridge: 2.0, peak: 3.0} # added to a label's log probability on a fitted face that has it

# For task=all.
recipe:
  cue_rounds: 4 # of `cue_network`, each on fresh scenes
  later_rate: 0.67 # the learning rate of the rounds after the first, as a share of its own
  classic_scenes: 800 # at most, for the CRF and for the surface labeller of cues=classic
  classic_threshold: 0.4
  classic_tolerance: 0.12

# Passed to Lightning's Trainer. Any other of its arguments can be set too.
trainer:
  max_epochs: null # null is the task's own `epochs`
  max_steps: null
  enable_progress_bar: true
