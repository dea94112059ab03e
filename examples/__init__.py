"""Small apps to copy from. Each has a page under docs/examples."""
