"""Runs Streaming programs as child processes of the agent, with no Java."""
