"""Shipments: a step's files for one peer, as one stream cut into verified pieces."""
