"""Training data: scenes of aligned frames or of unaligned views, loaded lazily, and their splits."""
