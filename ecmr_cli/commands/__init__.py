"""The commands, by topic. Each imports the heavy packages only when it runs."""
