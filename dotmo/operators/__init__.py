"""Tone mapping operators, learned and classical."""
