defaults:
  - search_types
  - shared/model
  - shared/photos
  - _self_
  - hydra: quiet

index: outputs/shapes.index # from `volparts index`
output: outputs/search
top: 10 # matches
object: null # which of the photo's objects to look for; null is the one with the most parts
threshold: 0.1 # a doubtful part of a query tells more than none
