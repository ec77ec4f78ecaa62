tune:
  _target_: dotmo.training.tuning.TuneSettings
  steps: 800
  batch_size: 1
  workers: 0 # Processes that prepare pairs; 0 does it between steps.
  cuda_graph: false # On one GPU: record the step once and replay it, which is much faster for small batches.
  optimiser:
    _target_: dotmo.training.soap.Soap
    _partial_: true
    weight_decay: 0.01
  learning_rate: 0.007
  crop: 320
  keypoints: 1000 # The most that the soft SIFT holds per crop.
  augment: 0.35
  spectrum_pull: null # 1, or 0 if an objective counts keypoints.
  validate_every: 200
  width: null # First cut the network to so many channels.
  pairs:
    _target_: dotmo.training.pairs.settings.PairSettings
    zooms: [0.8, 1.5] # Of the near view, against the scene's frames.
    size_ratios: [1.2, 2.0] # Near over far, in a wide pair.
    slant: 1.2
    wide_share: 0.2
    same_light_share: 0.0
    blank_share: 0.0 # Of pairs with an area of nothing but noise.
    noise: 0.06 # The most that a degraded view gets, relative to its median.
    megapixels: [0.15, 0.6] # Of the pictures that the crops stand for.
    survey_share: 0.0 # Of pairs that take the next settings in place of those above:
    survey: # large pictures, mostly from one distance and in one light.
      megapixels: [3.0, 6.8]
      zooms: [0.45, 1.1]
      size_ratios: [1.2, 2.5]
      wide_share: 0.3
      same_light_share: 0.7
      multi_view_share: 0.75
    multi_view_share: 0.5 # Of pairs from scenes of unaligned views, if there are other scenes too.
    relit_share: 0.0 # Of pairs in one lighting whose views are each relit.
    limit_scales: [1.0, 1.0] # Factors on the consumer's keypoint limit.
    unlimited_share: 0.0 # Of pairs with no keypoint limit and twice the threshold, as in OpenCV's SIFT.
    crops_per_picture: 1 # Pairs of a batch that share two pictures, and so their limits on keypoints.
