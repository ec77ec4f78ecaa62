"""Path-traced HDR scenes under several lighting conditions."""
