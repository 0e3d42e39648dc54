"""Networks, training steps and inference, as plain functions of arrays."""
