defaults:
  - index_types
  - shared/model
  - shared/photos
  - _self_
  - hydra: quiet

output: outputs/shapes.index
