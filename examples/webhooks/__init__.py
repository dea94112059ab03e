"""Takes payment webhooks with FastAPI, and applies each once and in its customer's order."""
