defaults:
  - shared/model
  - _self_
  - hydra: quiet

output: outputs/vocabulary.png
