# OpenCV's SIFT with its stock threshold, at most 2000 keypoints and Lowe's ratio test.
_target_: dotmo.sift.consumer.Consumer
threshold: 0.01333333
octaves: 4
doubles: false
softness: 1.0
keeps: strongest
keypoints: 2000
direction_smoothing: 1.0
root: false
ratio: 0.8
cross_check: false
