# @package _global_
# Correct SIFT matches in real images at COLMAP's default settings, as ratios to the untouched files.
operators: [untouched, default]
baseline: untouched
protocol:
  _target_: dotmo.evaluation.field.protocol.FieldProtocol
  extractor: colmap # colmap, colmap_gpu or opencv
  survey_size: null # Downsample surveys to this longest side, in pixels.
  photographs: 12 # Maximum number of images per set. The number of pairs is quadratic in it.
  workers: 4 # Concurrent extractions, at most one per core.
  seed: ${seed}
