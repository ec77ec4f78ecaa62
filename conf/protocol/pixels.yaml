# The project's reference metric: matches within 3 px, over a fixed count of 500 keypoints.
defaults:
  - paper
  - _self_

columns: [score, mAP, stock, sharp, inliers, solved]
scorer:
  criterion:
    kind: pixels
    tolerance: 3.0
  shared_area_only: false
motion:
  tilt: 0.0
frames: 6
controls: false
