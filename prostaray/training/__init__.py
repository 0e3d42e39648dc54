"""The fold loop, free of Ray."""
