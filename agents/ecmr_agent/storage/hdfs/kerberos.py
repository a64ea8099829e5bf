"""SPNEGO credentials from a keytab."""

import threading
import uuid
from base64 import b64encode

from ecmr.errors import BadRequestError, StorageError, UnavailableError
from ecmr_agent.storage.hdfs.settings import KerberosLogin

try:
    import gssapi
except ImportError as missing:
    raise BadRequestError("Kerberos needs an extra: pip install 'ecmr[kerberos]'") from missing

SPNEGO = gssapi.OID.from_int_seq("1.3.6.1.5.5.2")


class Kerberos:
    """Tickets live in this process's memory, where no job can read them."""

    def __init__(self, login: KerberosLogin) -> None:
        try:
            login.keytab.open("rb").close()
        except OSError as error:
            raise BadRequestError(f"cannot read keytab {login.keytab}: {error.strerror}") from error
        self._login = login
        self._lock = threading.Lock()
        self._store: dict[bytes | str, bytes | str] = {
            "client_keytab": f"FILE:{login.keytab}",
            "ccache": f"MEMORY:{uuid.uuid4().hex}",
        }

    def authorization(self, host: str) -> str:
        """The header for one request."""
        try:
            with self._lock:
                # Plain Kerberos fetches the tickets first, as SPNEGO hides why that failed.
                self._first_token(host, gssapi.MechType.kerberos)
                token = self._first_token(host, SPNEGO)
        except gssapi.exceptions.GSSError as error:
            cause = "; ".join(error.get_all_statuses(error.min_code, False)).strip()
            kind = UnavailableError if "Cannot contact any KDC" in cause else StorageError
            raise kind(
                f"Kerberos gave {self._login.principal} (keytab {self._login.keytab}) "
                f"no ticket for HTTP/{host}: {cause}"
            ) from error
        return f"Negotiate {b64encode(token).decode()}"

    def _first_token(self, host: str, mechanism: "gssapi.OID") -> bytes:
        # Acquiring logs in from the keytab again once half the ticket's life is over. It must be
        # for the context's own mechanism, or the OS user's ticket is silently used instead.
        credentials = gssapi.Credentials(
            name=gssapi.Name(self._login.principal, gssapi.NameType.kerberos_principal),
            usage="initiate",
            mechs=[mechanism],
            store=self._store,
        )
        service = gssapi.Name(f"HTTP@{host}", gssapi.NameType.hostbased_service)
        return bytes(gssapi.SecurityContext(name=service, creds=credentials, mech=mechanism).step())
