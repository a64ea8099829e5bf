"""The web pages: sites, jobs, and one job."""
