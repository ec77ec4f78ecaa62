# @package _global_
# Every operator with the paper's four descriptors; `paper` is trained without the scene under test.
operators: [exposure, log, drago, reinhard, reinhard_local, mantiuk, durand, chiu, clahe, btmo, bandpass, cnn]
protocol:
  frames: 3
leave_one_out:
  operators: [paper]
  overrides:
    all:
      - data.held_out=0.15
      - data.frames=4
      - data.validation_frames=2
      - guidance.svr.log2_costs=[-5,5,15]
      - guidance.svr.log2_epsilons=[-10,-3,5]
      - guidance.svr.gammas=[0.5]
      - trainer.enable_progress_bar=false
