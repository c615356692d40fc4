defaults:
  - vocabulary_types
  - shared/model
  - _self_
  - hydra: quiet

output: outputs/vocabulary.png
scenes: 0 # draw so many of its training scenes instead
layout: null # of those: one of those in docs/training.md, such as compound or room; null mixes them
