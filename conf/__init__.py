"""Hydra configuration, installed as dotmo.conf."""
