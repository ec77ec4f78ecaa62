_target_: dotmo.evaluation.reconstruction.ReconstructionProtocol
columns: [registered, points, track_length, reprojection_error, pose_error, pose_AUC@5]
plain: true # Also use the original images, as `dotmo reconstruct` does. With false, only the operator's output.
true_intrinsics: true # Fix the intrinsics to the ground truth, if it is the same for all views.
seed: ${seed}
