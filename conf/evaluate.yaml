defaults:
  - _self_
  - protocol: paper
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data:
  root: null # One directory per scene; null is the bundled samples.
  scenes: [] # Names under the root; empty is all.
operators: [exposure, btmo, chiu, drago, reinhard, mantiuk, paper, bandpass, cnn, pyramid]
model: null # A model file to compare as well.
baseline: exposure
feature_names: [sift, surf, freak, brisk] # On the command line: features=[...]
# Local weight files, used instead of downloads.
weights: {ALIKED: null, KeyNet: null, AffNet: null, OriNet: null, TFeat: null, HardNet: null, DISK: null, LightGlue: null}
fit_root: null # Scenes to fit PCA and ZCA on; null is the bundled samples.
leave_one_out:
  operators: [] # Trained from scratch for each scene, on the other scenes.
  overrides: # Overrides of train.yaml, for all operators and per operator.
    all: [data.held_out=0]
    paper: []
    svr: []
    cnn: []
    pyramid: [experiment=for_colmap]
seed: 0
device: null
cache: outputs/cache
pictured_scenes: 2 # Number of scenes whose matches are drawn in the report.
output: outputs/evaluate/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  help:
    app_name: dotmo evaluate
  output_subdir: null
  callbacks:
    guard:
      _target_: dotmo.cli.sweep_guard.SweepGuard
  run:
    dir: ${output}
  sweep:
    dir: ${output}
