"""Studies with a repeated T2: a case for each of its series."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from prostaray.data.cases import Case
from prostaray.data.names import is_raster
from prostaray.errors import InputError

SUFFIX = "_series"


def with_every_series(case: Case) -> Iterator[Case]:
    """The case itself or, if its series is `all` and there are several candidates, one for each."""
    repeats = []
    if (case.series or "").casefold() == "all" and not is_raster(case.image):
        from prostaray.data.formats.dicom.series import candidates, files_of, sort_into_series

        with suppress(InputError):  # reading the case says what is wrong
            found, unreadable = sort_into_series(files_of(case))
            repeats = candidates(found) if len({one.study_uid for one in found if one.is_image}) == 1 else []
    if len(repeats) < 2:
        yield case
        return
    numbers = [series.number for series in repeats]
    for place, series in enumerate(repeats, 1):
        number = series.number if numbers.count(series.number) == 1 else f"{series.number}-{place}"
        yield replace(case, name=f"{case.name}{SUFFIX}{number}", path_name="", dicom_files=(*series.files, *unreadable))
