# @package _global_
# Every step at a tiny size: it shows that training runs, and makes a poor model.
spaces: {views: 120, entries: 200, classifier_steps: 100}
crf: {scenes: 28, validation_scenes: 4, calibration_scenes: 3, test_scenes: 2, epochs: 6, batch: 4, width: 16}
cue_network: {scenes: 16, validation_scenes: 4, epochs: 1, batch: 4, width: 40, solids_width: 16}
recipe: {cue_rounds: 2}
surfaces: {scenes: 8, validation_scenes: 4, epochs: 3, batch: 4}
