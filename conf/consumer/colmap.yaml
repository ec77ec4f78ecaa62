# COLMAP's SIFT and matcher at their defaults.
_target_: dotmo.sift.consumer.Consumer
threshold: 0.00666667
octaves: 4
doubles: true
softness: 0.5
keeps: coarsest
keypoints: 8192
direction_smoothing: 2.0
root: true
ratio: 0.8
cross_check: true
