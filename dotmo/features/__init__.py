"""Detectors, descriptors and matching."""
