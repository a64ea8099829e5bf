"""The controller: REST API, job manager, catalogue, planning and store."""
