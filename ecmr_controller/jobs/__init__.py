"""Jobs: their stored form, the state machine that moves them, and the manager around it."""
