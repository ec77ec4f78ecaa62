# @package _global_
# Give data.root, data.rendered and data.photos.
defaults:
  - shipped_data
  - for_aliked
  - on_gpu
  - _self_

operator:
  width: 32 # It is narrowed afterwards.
guidance:
  tune:
    steps: 1400
    validate_every: 1400
    pairs:
      crops_per_picture: 2
