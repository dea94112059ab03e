"""Plain values and their checks: errors, durations, names, templates and the codec. No I/O."""
