# ALIKED with 4096 keypoints, mutual nearest neighbors and a ratio test.
_target_: dotmo.training.points.consumer.PointConsumer
feature: aliked
keypoints: 4096
ratio: 0.9
cross_check: true
weights: ${weights.ALIKED}
