# @package _global_
# Adapt the shipped cnn to your fixed cameras.
defaults:
  - override /operator: cnn

init: cnn
data:
  held_out: 0
guidance:
  tune:
    steps: 600
    learning_rate: 0.002
    augment: 0.2
