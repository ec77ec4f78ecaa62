kind: pyramid
width: 20
dilations: [1, 2]
strength: 1.0 # 0 is a plain Laplacian pyramid, 1 all of the learned change.
gain: 1.0
working_megapixels: 2.1 # A larger picture is analysed at this size; its finer detail is added plain.
known_megapixels: [0.2, 6.8] # The network is told the picture's size, held within what it was trained on.
channel_weights: [0.1, 0.6, 0.3] # Of linear red, green and blue in the grey that is mapped.
floor: 0.05
finish: 0.33 # A blur after each octave, so that the maps add no detail of their own.
octaves: 4
octave_gain: 0.85 # Each octave's gain over the next finer one's, before training.
base_gain: 0.2 # Of what is coarser than the last octave.
fine_gain: 0.5 # Of what is finer than the working size.
keypoint_limit: 0 # Above 0: lower the contrast where COLMAP's CPU extractor, at this limit, then keeps one more level.
bands:
  sigmas: [0.8, 1.3, 2.1, 3.5, 7.0]
  weights: [0.6, 0.9, 0.0, 0.0, 0.0, 0.0]
  weight_span: 3.0
  gain_span: 3.0
  theta1: 5.0
  theta2: 0.4
  radius: 2
  stride: 2
  keypoint_sizes: [[0.8, 1.2, 1.8], [1.6, 1.9, 2.9]]
