"""Training and tuning: fit, calibrate, score and publish."""
