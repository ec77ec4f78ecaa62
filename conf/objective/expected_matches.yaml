expected_matches:
  weight: 1.0
  loss:
    _target_: dotmo.training.objectives.expected_matches.ExpectedMatches
    strongest: 85 # Per crop: about the density of 500 in a whole frame.
    ranking: 1.0
    cues: 0.7
    weak_keypoints: 0.6
