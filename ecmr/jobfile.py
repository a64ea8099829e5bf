"""A job as people write it, with its files still on their own machine."""

import re
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from ecmr.documents import load_document, validated
from ecmr.errors import BadRequestError, NotFoundError
from ecmr.spec import ArchiveFormat, Attachment, JobSettings, JobSpec, Text, as_list
from ecmr.streaming.settings import normalise

_PARAMETER = re.compile(r"\$\{(\w+)\}")
_SITE_URI = re.compile(r"(?!file:)[A-Za-z][A-Za-z0-9+.-]*://")
_PATH_FIELDS = {"input", "output", "files", "archives"}
_ARCHIVES: dict[tuple[str, ...], ArchiveFormat] = {
    (".zip", ".jar"): "zip",
    (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"): "tar",
}

Upload = Callable[[Path], str]
"""Stores a file and returns its SHA-256, as `Client.upload` does."""


class JobFile(JobSettings):
    files: Annotated[list[Text], BeforeValidator(as_list)] = Field(default_factory=list)
    archives: Annotated[list[Text], BeforeValidator(as_list)] = Field(default_factory=list)

    def with_parameters(self, parameters: Mapping[str, str]) -> Self:
        """Fills `${name}` in paths. Commands keep theirs, which may be meant for a shell."""
        used = set()

        def value_of(match: re.Match[str]) -> str:
            if (name := match[1]) not in parameters:
                raise BadRequestError(
                    f"the job uses ${{{name}}}; give it with --param {name}=VALUE"
                )
            used.add(name)
            return parameters[name]

        def filled(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: filled(inner) for key, inner in value.items()}
            if isinstance(value, list):
                return list(map(filled, value))
            return _PARAMETER.sub(value_of, value)

        paths = filled(self.model_dump(include=_PATH_FIELDS))
        if unused := parameters.keys() - used:
            raise BadRequestError(f"no path in the job uses the parameter {min(unused)}")
        return validated(type(self), self.model_dump(exclude_unset=True) | paths, "--param")

    def to_spec(self, folder: Path, upload: Upload, *, overwrite: bool = False) -> JobSpec:
        """Uploads the job's files, whose relative paths start at `folder`."""
        files = [_attach(text, folder, upload, archive=False) for text in self.files]
        files += [_attach(text, folder, upload, archive=True) for text in self.archives]
        fields = self.model_dump(exclude={"files", "archives"}, exclude_unset=True)
        spec = {**fields, "files": list(dict.fromkeys(files)), "overwrite": overwrite}
        return normalise(validated(JobSpec, spec, "the job"))


def load_job(path: Path, parameters: Mapping[str, str] | None = None) -> JobFile:
    return load_document(path, JobFile).with_parameters(parameters or {})


def _attach(text: str, folder: Path, upload: Upload, *, archive: bool) -> Attachment:
    source, _, alias = text.partition("#")
    fields: dict[str, object] = {"name": alias or PurePosixPath(source).name}
    if archive:
        fields["unpack"] = _archive_format(source)
    if _SITE_URI.match(source):
        return validated(Attachment, fields | {"uri": source}, text)
    path = folder / Path(re.sub(r"^file:(//)?", "", source)).expanduser()
    if path.is_dir():
        fields |= {"unpack": "tar", "sha256": _upload_folder(path, upload)}
    elif path.is_file():
        fields["sha256"] = upload(path)
    else:
        raise NotFoundError(f"the job ships {source}, but there is no file {path}")
    return validated(Attachment, fields, text)


def _archive_format(name: str) -> ArchiveFormat:
    for endings, archive_format in _ARCHIVES.items():
        if name.lower().endswith(endings):
            return archive_format
    known = " ".join(ending for endings in _ARCHIVES for ending in endings)
    raise BadRequestError(f"the archive {name} must end in one of {known}")


def _upload_folder(folder: Path, upload: Upload) -> str:
    def timeless(member: tarfile.TarInfo) -> tarfile.TarInfo:
        """So that an unchanged folder has an unchanged hash."""
        member.mtime = member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    with tempfile.NamedTemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as tar:
            tar.add(folder.resolve(), ".", filter=timeless)
        file.flush()
        return upload(Path(file.name))
