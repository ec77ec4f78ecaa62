_target_: dotmo.evaluation.patch_tasks.PatchProtocol
columns: [matching, verification, retrieval, matching_easy, matching_hard, matching_tough]
motion:
  _target_: dotmo.data.warps.Motion
frames: 3
patches: 150
longest_side: 1024
seed: ${seed}
