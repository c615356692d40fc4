defaults:
  - summarize_types
  - shared/model
  - _self_
  - hydra: quiet

output: null # null is the sweep's own folder
metrics: [f1@0.5, recall@0.5, mean_iou3d, accuracy, mean_recall] # of each test set that has them
