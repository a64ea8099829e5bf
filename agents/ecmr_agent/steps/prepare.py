"""The first step at each site: whatever can be refused is refused here, before data moves."""

import time
from collections.abc import Sequence

from ecmr.errors import NotFoundError
from ecmr.plan import InputFile, Prepare
from ecmr.results import Listing, StepResult
from ecmr.spec import Attachment
from ecmr.streaming.settings import StreamingSettings
from ecmr_agent.compressibility import SAMPLE_BYTES, compression_ratio
from ecmr_agent.engines.base import SideFile
from ecmr_agent.inputs import InputPattern
from ecmr_agent.outputs import OutputFolder, inherited_rules
from ecmr_agent.roots import Roots
from ecmr_agent.steps.context import StepContext
from ecmr_agent.storage.base import Storage
from ecmr_agent.workspace import JobRecord

SAMPLED_FILES = 4


def prepare(context: StepContext, action: Prepare) -> StepResult:
    site, spec, job = context.site, action.spec, context.command.job
    roots = site.input_roots.for_user(action.submitter)
    output = draft = None
    if action.holds_output and not action.dry_run:
        output_roots = site.output_roots.for_user(action.submitter)
        folder = OutputFolder.locate(output_roots, spec.output_path)
        output, draft = folder.path, folder.draft_folder(job, action.replaces, output_roots)
        site.outputs_in_use.claim(output, job)

    patterns = {text: InputPattern.parse(roots, text) for text in action.inputs}
    if spec.wait_for and not action.dry_run:
        _await_markers(context, list(patterns.values()), spec.wait_for, spec.site_timeout)
    recursive = StreamingSettings.of(spec).recursive_input
    found = {text: pattern.files(recursive=recursive) for text, pattern in patterns.items()}
    files = [file for text in action.inputs for file in found[text] or []]

    side_files = [_side_file(context, roots, file) for file in spec.files]
    paths = frozenset(file.path for file in files)
    stored = [file.path for file in side_files if file.in_storage]
    record = JobRecord(
        spec=spec,
        submitter=action.submitter,
        staging=f"{site.engine.staging_folder(action.submitter)}/{job}",
        output=output,
        draft=draft,
        replaces=action.replaces,
        input_paths=paths,
        input_rules=inherited_rules(roots.storage, [*paths, *stored]),
        side_files=side_files,
    )
    context.workspace.save_record(record)
    if draft:
        roots.storage.make_folder(draft)
    site.transports.open_inbox(job)
    site.engine.check(context.work())
    return StepResult(
        listing=Listing(
            files=files,
            unmatched=[text for text, matched in found.items() if matched is None],
            rules=site.rules & record.input_rules,
            compression_ratio=_compressibility(roots.storage, files),
        )
    )


def _await_markers(
    context: StepContext, patterns: Sequence[InputPattern], marker: str, patience_s: float
) -> None:
    give_up_at = time.monotonic() + patience_s
    for pattern in patterns:
        while not pattern.has_marker(marker):
            if time.monotonic() >= give_up_at:
                raise NotFoundError(
                    f"{marker} did not appear in {pattern.leading} within site_timeout, "
                    f"{patience_s:g} s"
                )
            context.observer.waiting(f"waiting for {marker} in {pattern.leading}")
            context.stop.pause(1)


def _side_file(context: StepContext, roots: Roots, file: Attachment) -> SideFile:
    if file.sha256:
        cached = context.site.files.fetch(context.command.job, file.sha256, context.stop)
        return SideFile(file.name, file.unpack, str(cached), in_storage=False)
    assert file.uri
    if not roots.storage.stat(path := roots.locate(file.uri)):
        raise NotFoundError(f"the side file {file.uri} does not exist")
    return SideFile(file.name, file.unpack, path, in_storage=True)


def _compressibility(storage: Storage, files: Sequence[InputFile]) -> float:
    spread = files[:: max(len(files) // SAMPLED_FILES, 1)][:SAMPLED_FILES]
    return compression_ratio(
        b"".join(storage.read(file.path, max(file.size - SAMPLE_BYTES, 0) // 2, SAMPLE_BYTES))
        for file in spread
    )
