# DoTMO repaired.
kind: svr
log_domain: true
floor: 0.1
smoothing: 0.8
gain: 2.2
radius: 7
stride: 3
theta1: 7.0
theta2: 3.0
guidance:
  repaired: true
  theta1_range: [2.0, 14.0]
  theta2_range: [0.2, 20.0]
  frequencies: 256
finish: 0.6 # A last blur, so that the maps add no detail of their own.
bands:
  sigmas: [0.8, 1.3, 2.1, 3.5, 8.0]
  keypoint_sizes: [[1.0, 1.3, 2.0], [1.8, 2.1, 3.2], [3.2, 3.5, 5.5]]
  dimensions: 32
  frequencies: 48
  weight_span: 4.0
  gain_span: 2.0
