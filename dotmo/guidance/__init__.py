"""Image to modulation maps."""
