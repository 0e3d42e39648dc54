"""Mesh adaptation with learned boundary detectors (Brosch et al. 2018), and the cascade built on it."""
