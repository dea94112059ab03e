"""The stage for the shop: its customers, its carrier, its workers and an audit. None of it is app code."""
