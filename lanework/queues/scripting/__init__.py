"""Loading the Lua scripts, reading their replies, and the libraries that they all use."""
