# The 500 strongest keypoints in the area visible in both views. Correctness is decided by region overlap.
_target_: dotmo.evaluation.lighting.LightingProtocol
columns: [matching_score, mAP, repeatability, MMA@3, H_AUC@3, stock, solved]
scorer:
  _target_: dotmo.evaluation.pair.PairScorer
  criterion:
    _target_: dotmo.evaluation.correspondence.Criterion
    kind: overlap
    tolerance: 0.4
  strongest: 500
  shared_area_only: true
motion:
  _target_: dotmo.data.warps.Motion
  degrees: 10.0
  log_scale: 0.15
  shift: 12.0
  tilt: 0.05
frames: 4
keypoints: 2000
longest_side: 1024
shrink_output: 1.0
controls: true
seed: ${seed}
