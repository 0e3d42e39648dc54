"""The ultrasound paper's scores, by slice."""
