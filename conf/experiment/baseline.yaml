# @package _global_
# Tune a classical operator's constants on the real matcher. Settings it lacks are passed over.
data:
  held_out: 0
  validation_frames: 2
search:
  choices:
    gamma: [1.0, 1.5, 2.2, 3.0]
    white_quantile: [0.95, 0.98, 0.999]
    floor: [0.01, 0.1, 0.5]
    bias: [0.5, 0.7, 0.85, 1.0]
    key: [0.06, 0.18, 0.5, 1.2]
    sharpening: [1.0, 8.0]
    k: [1.5, 2.5, 4.0, 8.0]
    sigma: [4.0, 8.0, 16.0, 48.0]
    contrast: [1.5, 5.0, 20.0]
    range_sigma: [0.4, 0.9, 2.5]
    factor: [0.1, 0.3, 0.7]
    clip_limit: [1.5, 3.0, 6.0]
    tiles: [4, 8, 16]
    theta2: [0.5, 2.0, 8.0, 32.0]
    theta1: [3.0, 6.0, 10.0]
    gain: [0.75, 1.5, 3.0]
