# @package _global_
# The default's design from scratch, on a GPU. Give data.root, data.rendered and data.photos.
defaults:
  - shipped_data
  - for_colmap
  - on_gpu
  - _self_

guidance:
  tune:
    steps: 1000
    validate_every: 1000
    pairs:
      crops_per_picture: 2
