# @package _global_
# How the default and svr draw on their data. docs/model-card.md has the commands.
data:
  weights: {lta_*: 0.3, rti*: 0.3, object_*: 0.3, site: 3.0, webcam_*: 2.0, lol_*: 0.1, shadow_*: 0.15, flash_*: 0.3, roomlight_*: 0.3}
  rendered_share: 0.15
  photo_share: 0.25
  frames: 12
  longest_side: 1920
