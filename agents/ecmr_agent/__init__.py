"""The agent that runs a site's share of each job."""
