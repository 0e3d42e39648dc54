"""The design of Brosch et al. (2018)."""
