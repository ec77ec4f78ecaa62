"""Structure from motion with COLMAP, for `dotmo reconstruct`, evaluation and training on unaligned views."""
