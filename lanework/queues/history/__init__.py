"""What ended jobs leave behind, and how it shares Redis's memory with new work."""
