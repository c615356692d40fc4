# @package _global_
# A budget that two cores can repeat many times. The probabilities are the CRF's own, with no calibration.
spaces: {entries: 1000, classifier_steps: 1500}
crf: {scenes: 800, validation_scenes: 60, calibration_scenes: 0, test_scenes: 100, epochs: 8, width: 32}
inference: {threshold: 0.5}
trainer: {enable_progress_bar: false}
