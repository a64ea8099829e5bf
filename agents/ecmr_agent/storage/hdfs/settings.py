"""How to reach one HDFS cluster, and as whom."""

import getpass
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ecmr.model import Duration, Model

AUTHORITY = r"([\w.-]+|\[[0-9A-Fa-f:]+\])(:\d{1,5})?"


def shaped(pattern: str, what: str) -> AfterValidator:
    """Unlike pydantic's own `pattern`, it complains in words."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {what}")
        return text

    return AfterValidator(check)


Account = Annotated[str, shaped(r"\w[\w.-]*\$?", "the name of a user or group")]
WebAddress = Annotated[str, shaped(rf"https?://{AUTHORITY}/?", "a URL such as http://host:9870")]
FileSystemUri = Annotated[str, shaped(rf"hdfs://{AUTHORITY}/?", "a URI such as hdfs://host:8020")]


class KerberosLogin(Model):
    principal: str
    keytab: Path


class HdfsAccess(Model):
    namenodes: list[WebAddress] = Field(default_factory=list, description="Active and standby.")
    user: Account | None = Field(default=None, description="Without Kerberos. Default: the OS's.")
    kerberos: KerberosLogin | None = None
    ca_file: Path | None = Field(default=None, description="Default: the system's authorities.")
    timeout: Duration = Field(default=20, gt=0, description="For a node's reply or a failover.")

    @model_validator(mode="after")
    def _one_identity(self) -> Self:
        if self.user and self.kerberos:
            raise ValueError("give `user` or `kerberos`, not both: the principal names the user")
        return self

    @property
    def login(self) -> str:
        return self.kerberos.principal if self.kerberos else self.user or getpass.getuser()


class HdfsSettings(HdfsAccess):
    filesystem: FileSystemUri | None = Field(default=None, description="Hadoop's fs.defaultFS.")
    aliases: list[FileSystemUri] = Field(default_factory=list, description="Its other names.")
    proxy_users: bool = Field(default=False, description="Act as each job's submitter.")
    umask: Annotated[str, shaped(r"0?0[0-7]{2}", "an octal mask such as 027")] = "022"
