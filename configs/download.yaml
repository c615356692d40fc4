defaults:
  - download_types
  - shared/model
  - _self_
  - hydra: quiet

output: null # a folder for a copy of the backbone; null is dinov2-small in the cache
