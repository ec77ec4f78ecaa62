# OpenCV's ORB at its defaults, with Lowe's ratio test.
_target_: dotmo.training.points.consumer.PointConsumer
feature: orb
keypoints: 500
ratio: 0.8
cross_check: false
