"""A long import that goes on from its cursor, and leaves room for urgent work."""
