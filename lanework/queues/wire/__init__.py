"""The parts under a Link: sockets, their pool, and what a server's answers mean."""
