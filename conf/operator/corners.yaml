# For ORB and corner trackers. pyramid.yaml explains the settings.
kind: pyramid
width: 20
dilations: [1, 2]
strength: 1.0
gain: 1.2
working_megapixels: 2.1
known_megapixels: [0.5, 0.5]
channel_weights: [0.2126, 0.7152, 0.0722]
floor: 0.05
finish: 1.2
octaves: 4
octave_gain: 0.45
base_gain: 0.0
fine_gain: 0.5
keypoint_limit: 0
bands:
  sigmas: [0.8, 1.3, 2.1, 3.5, 7.0]
  weights: [1.4, 2.1, 1.0, 0.0, 0.2, 0.0]
  weight_span: 4.0
  gain_span: 3.0
  theta1: 5.0
  theta2: 0.4
  radius: 2
  stride: 2
  keypoint_sizes: [[0.8, 1.2, 1.8], [1.6, 1.9, 2.9]]
