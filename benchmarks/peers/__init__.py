"""ECMR against what a user would do instead, on the testbed."""
