"""TLS conventions that the controller, agents and clients share."""

import hashlib
import ssl

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec


def site_host_name(site: str) -> str:
    """The name in a site's certificate, so that peers check the site and not its address.

    It is a hash because host names, unlike site names, ignore case and allow no underscore.
    """
    return f"{hashlib.sha256(site.encode()).hexdigest()[:32]}.site.ecmr.invalid"


def trusting(ca_pem: str | None) -> ssl.SSLContext:
    """Trusts only `ca_pem`, or the system's authorities if there is none."""
    return ssl.create_default_context(cadata=ca_pem)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
