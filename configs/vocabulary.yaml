defaults:
  - vocabulary_types
  - shared/model
  - _self_
  - hydra: quiet

output: outputs/vocabulary.png
scenes: 0 # draw so many of its training scenes instead
layout: null # of those: single, group, crowd, stack, compound or empty; null mixes them
