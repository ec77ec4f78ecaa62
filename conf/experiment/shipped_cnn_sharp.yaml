# @package _global_
# The second stage; give init too. It trades some score for more matches, and more exact ones.
defaults:
  - shipped_cnn
  - _self_

seed: 1
guidance:
  tune:
    steps: 1900
    learning_rate: 0.003
    augment: 0.15
    validate_every: 1900
