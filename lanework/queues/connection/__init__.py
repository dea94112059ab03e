"""The way to Redis: URLs, finding the primary, connections, retries and key names."""
