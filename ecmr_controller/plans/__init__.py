"""Turns a job and what is known about it into steps. Pure, like the algorithms it calls."""
