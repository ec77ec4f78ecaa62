defaults:
  - _self_
  - data: scenes
  - operator: svr
  - optional guidance: ${operator}
  - consumer: opencv
  - objective: soft_matches
  - trainer: default
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
validation_seed: 0 # Of the validation pairs. Runs are comparable only if they share it.
init: null # A model to start from: a shipped name or a file.
output: outputs/train/${now:%Y-%m-%d_%H-%M-%S} # Repeating a command with the same output resumes it.
weights:
  ALIKED: null # A local file; null downloads it.
search:
  choices: {} # Setting -> values to try on the real matcher, after any training.
  rounds: 1

hydra:
  help:
    app_name: dotmo train
  output_subdir: null
  callbacks:
    guard:
      _target_: dotmo.cli.sweep_guard.SweepGuard
  run:
    dir: ${output}
  sweep:
    dir: ${output}
