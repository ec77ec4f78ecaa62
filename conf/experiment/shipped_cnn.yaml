# @package _global_
# Give data.photos too.
defaults:
  - shipped
  - override /operator: cnn
  - _self_

data:
  rendered_share: 0.15
guidance:
  tune:
    steps: 14000
    learning_rate: 0.005
    validate_every: 2000
