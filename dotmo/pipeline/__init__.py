"""Tone mapping from an input directory to an output directory."""
