kind: clahe
clip_limit: 3.0
tiles: 4
white_quantile: 0.98
gamma: 3.0
