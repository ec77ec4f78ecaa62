_target_: dotmo.evaluation.wide_baseline.WideBaselineProtocol
columns: [correct, matches, solved]
keypoints: 100000 # Effectively unlimited, as with OpenCV's defaults.
tolerance: 3.0
