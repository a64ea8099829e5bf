"""Plain HTTP calls, as a program other than ECMR's client makes them."""

import httpx

from ecmr.tls import trusting


def anonymous(config):
    return httpx.Client(base_url=config.url, verify=trusting(config.ca), timeout=60)


def with_token(config):
    http = anonymous(config)
    http.headers["authorization"] = f"Bearer {config.token}"
    return http
