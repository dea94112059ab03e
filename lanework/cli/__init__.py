"""The `lanework` command."""
