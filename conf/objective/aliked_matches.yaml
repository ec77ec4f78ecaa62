aliked_matches:
  weight: 1.0
  counts_keypoints: true
  loss:
    _target_: dotmo.training.objectives.point_matches.PointMatches
    feature:
      _target_: dotmo.training.points.aliked.Aliked
      weights: ${weights.ALIKED}
    keypoints: ${consumer.keypoints}
    ratio: ${consumer.ratio}
    tolerance: 2.0 # Pixels.
    scales: [1.0]
    exponent: 0.1
