"""Images with their physical frame, meshes, contours, shape models and metrics."""
