defaults:
  - import_types
  - shared/model
  - _self_
  - hydra: quiet

output: outputs/manifest.json
objects: null # for BOP: a YAML file that gives the volume of each object number
models: null # for BOP: models_info.json; null looks for it in the data set
complete: false # true if every part in these photos is labelled
