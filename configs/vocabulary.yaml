defaults:
  - vocabulary_types
  - shared/model
  - _self_
  - hydra: quiet

output: outputs/vocabulary.png
