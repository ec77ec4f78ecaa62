# The default's design, trained for ALIKED from an ordinary-looking picture. pyramid.yaml explains the settings.
kind: pyramid
width: 20
dilations: [1, 2]
strength: 1.0
gain: 1.0
working_megapixels: 2.1
known_megapixels: [0.4, 1.8]
channel_weights: [0.2126, 0.7152, 0.0722]
floor: 0.02
finish: 0.0
octaves: 4
octave_gain: 1.0
base_gain: 0.35
fine_gain: 0.5
keypoint_limit: 0
bands:
  sigmas: [0.8, 1.3, 2.1, 3.5, 7.0]
  weights: [0.35, 0.35, 0.0, 0.0, 0.0, 0.0]
  weight_span: 1.0
  gain_span: 2.0
  theta1: 5.0
  theta2: 0.4
  radius: 2
  stride: 2
  keypoint_sizes: [[0.8, 1.2, 1.8], [1.6, 1.9, 2.9]]
