"""Ground-truth correspondences between two views: from a homography, or from a COLMAP model."""
