"""The `ecmr` command."""
