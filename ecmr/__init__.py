"""What all sides share: the job spec, plans, messages, errors and the Python client."""
