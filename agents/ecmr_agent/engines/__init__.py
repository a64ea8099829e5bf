"""Engines run the user's programs at one site."""
