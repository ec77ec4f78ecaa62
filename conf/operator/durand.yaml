kind: durand
spatial_sigma: 12.0
range_sigma: 0.9
contrast: 5.0
white_quantile: 0.999
gamma: 1.5
