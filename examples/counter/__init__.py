"""One value, changed by many jobs at once."""
