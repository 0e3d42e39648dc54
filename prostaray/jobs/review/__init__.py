"""What `review` does, without its server: open cases, edit their masks, and keep every change."""
