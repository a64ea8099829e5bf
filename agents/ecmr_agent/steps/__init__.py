"""What the agent does for each kind of step."""
