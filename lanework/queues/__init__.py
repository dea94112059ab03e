"""What Redis holds, behind `store.Store`. Each subject has a folder, with its Python beside its Lua.

A Lua file whose name begins with `_` is a library for scripts to include. The others are scripts.
"""
