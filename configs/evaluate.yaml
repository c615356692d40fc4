defaults:
  - evaluate_types
  - shared/model
  - shared/photos
  - _self_
  - hydra: quiet

output: outputs/evaluate
task: parts # or surfaces, which scores the surface labels against the depth images
split: null # train or test; null is every record, or for surfaces the test split if there is one
oracle: false # give the CRF the true faces
worst: 12 # cases to draw

# For `volparts evaluate rendered`.
scenes: 200
rendered:
  layout: null # one of those in docs/training.md, such as crowd or room; null mixes them as training does
  exact: false # ideal volumes, wholly in view
  width: 512
  height: 384
  objects: null # [least,most] in a group or a crowd
  fill: null # the share of the frame that the objects span
  camera_known: true
  seed: 0
