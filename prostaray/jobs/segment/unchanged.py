"""Tell that a result is up to date without reading its scan."""

from prostaray.data import names
from prostaray.data.cases import Case
from prostaray.jobs.segment.files import present_files
from prostaray.jobs.segment.targets import Target
from prostaray.runs.results.corrections import current, with_outputs
from prostaray.runs.results.records import Result
from prostaray.storage.hashes import digest

WHOLE_IN_ONE_FILE = (".nii.gz", ".nii", *names.PICTURE_SUFFIXES)


def inputs_mark(case: Case, model: str, has_channels: bool) -> str:
    """Changes whenever a file of the scan, an option or the model does. Empty where other files may count too."""
    if names.is_raster(case.image):
        files = [case.image] if names.suffix(case.image.name) in WHOLE_IN_ONE_FILE else []
    else:
        files = list(case.dicom_files) or (names.visible_files(case.image) if case.image.is_folder() else [case.image])
    if not files or has_channels or case.position_mm is not None:
        return ""
    marks = [(str(file), file.change_mark()) for file in files]
    return digest(model, marks, case.series, case.spacing_mm, case.channel, case.cells)


def unchanged_result(target: Target, mark: str) -> Result | None:
    """The earlier result, if its inputs have this mark, and its files are all there as they were written."""
    for record in target.slot.records() if mark else ():
        if (record.key, record.inputs_mark) == (target.key, mark) and not (
            record.review.revision or record.result.error
        ):
            now = current(target.slot, record)
            if (
                {*now.states.values()} == {"intact"}
                and not now.is_reviewed
                and target.files.items() <= present_files(now).items()
            ):
                if record.result.status != "skipped":
                    record.result.status = "skipped"
                    target.slot.save(record)
                return with_outputs(record.result, target.folder, list(target.files))
    return None
