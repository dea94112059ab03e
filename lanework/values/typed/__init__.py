"""Typed values: dataclasses, enums and pydantic models, and arguments that arrive as JSON.

`converter` is the entry point. `adapters` and `models` import pydantic, which is slow to import, so the other
modules import those two only once an annotation needs them.
"""
