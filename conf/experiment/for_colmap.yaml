# @package _global_
# The default operator with the consumer and the objective that it is trained for.
defaults:
  - override /operator: pyramid
  - override /consumer: colmap

guidance:
  tune:
    augment: 0.3
    pairs:
      survey_share: 0.4
      survey:
        wide_share: 0.5
      limit_scales: [0.8, 1.6] # Mostly above 1, since crops are centered on texture and so denser than their images.
      unlimited_share: 0.12
objective:
  soft_matches:
    loss:
      stock_weight: 1.0
      sharp_weight: 1.5
      sharp_px: 0.6
      score_weight: 2.0
      noise_weight: 20.0
      exponent: 0.05
      count_scale: 6.0
