orb_matches:
  weight: 1.0
  counts_keypoints: true
  loss:
    _target_: dotmo.training.objectives.point_matches.PointMatches
    feature:
      _target_: dotmo.training.points.orb.Orb
    keypoints: ${consumer.keypoints}
    ratio: 0.894 # 0.8 in Hamming distance, which is the square of the Euclidean.
    tolerance: 2.7 # Pixels.
    scales: [1.0, 0.833, 0.694, 0.579, 0.482, 0.402, 0.335, 0.279] # Its eight levels.
    exponent: 0.7
