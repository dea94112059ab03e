"""What joins jobs into workflows: outputs, failure handlers, waits and signals."""
