# @package _global_
# Adapt the shipped default to your scenes.
defaults:
  - for_colmap
  - _self_

init: pyramid
data:
  held_out: 0
guidance:
  tune:
    steps: 600
    learning_rate: 0.002
