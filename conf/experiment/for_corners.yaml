# @package _global_
# The `corners` operator with ORB as its consumer.
defaults:
  - override /operator: corners
  - override /consumer: corners
  - override /objective: orb_matches
