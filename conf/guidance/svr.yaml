defaults:
  - paper
  - cnn
  - _self_

targets:
  negatives: 1.0
  pull: 0.05
tune:
  steps: 600
  crop: 256
  keypoints: 800
  validate_every: 150
