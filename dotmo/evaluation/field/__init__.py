"""`protocol=field`: correct SIFT matches in real images, at COLMAP's default settings."""
