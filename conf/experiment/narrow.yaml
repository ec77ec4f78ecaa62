# @package _global_
# Cut the model that init= names to a faster one, which then learns to give the same pictures.
defaults:
  - override /operator: pyramid
  - override /consumer: colmap
  - override /objective: imitation

init: pyramid
guidance:
  tune:
    width: 12
    steps: 5000
    validate_every: 5000
    batch_size: 1
