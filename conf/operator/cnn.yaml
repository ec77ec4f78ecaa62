kind: cnn
width: 24
strength: 1.0 # 0 is the bandpass operator, 1 all of the learned change.
gain: 1.0
working_megapixels: 1.1 # Larger pictures are analysed at this size, and very large ones at up to three times it.
dilations: [1, 2]
floor: 0.1
finish: 0.6 # A last blur, so that the maps add no detail of their own.
bands:
  sigmas: [0.8, 1.3, 2.1, 3.5, 8.0]
  weights: [0.0, 1.5, 1.5, 1.5, 1.5, 0.0]
  weight_span: 4.0
  gain_span: 2.0
  theta1: 6.0
  theta2: 0.4
  radius: 3
  stride: 2
  keypoint_sizes: [[1.0, 1.3, 2.0], [1.8, 2.1, 3.2], [3.2, 3.5, 5.5]]
