"""The user as whom Hadoop sees a job."""

import re
from dataclasses import dataclass

from ecmr.errors import BadRequestError
from ecmr_agent.storage.hdfs.settings import HdfsSettings


@dataclass(frozen=True)
class Account:
    access: HdfsSettings
    submitter: str

    def __post_init__(self) -> None:
        if self.proxied and not re.fullmatch(r"\w[\w.@-]*", self.proxied, re.ASCII):
            raise BadRequestError(f"this site acts as {self.proxied!r}, which is not a user name")

    @property
    def proxied(self) -> str | None:
        return self.submitter if self.access.proxy_users else None

    @property
    def name(self) -> str:
        """A principal's host and realm are left out, as by Hadoop's default rule."""
        return self.proxied or re.split("[/@]", self.access.login)[0]

    def client_variables(self) -> dict[str, str]:
        if login := self.access.kerberos:
            variables = {"KRB5PRINCIPAL": login.principal, "KRB5KEYTAB": str(login.keytab)}
        else:
            variables = {"HADOOP_USER_NAME": self.access.login}
        return variables | ({"HADOOP_PROXY_USER": self.proxied} if self.proxied else {})

    def query(self) -> dict[str, str]:
        if self.access.kerberos:
            return {"doAs": self.proxied} if self.proxied else {}
        return {"user.name": self.name}
