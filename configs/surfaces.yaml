defaults:
  - surfaces_types
  - shared/model
  - shared/photos
  - _self_
  - hydra: quiet

output: outputs/surfaces
overlay: true # false writes the label maps alone
shard: null # i/n does share i of n, counted from 0; null follows torchrun or srun
