# @package _global_
# The `aliked` operator with the consumer and the objective that it is trained for.
defaults:
  - override /operator: aliked
  - override /consumer: aliked
  - override /objective: aliked_matches
