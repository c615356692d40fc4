defaults:
  - shared/model
  - _self_
  - hydra: quiet

