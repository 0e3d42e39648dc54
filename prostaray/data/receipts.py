"""A receipt beside each file that `segment` writes, so that it knows what is done and what it may replace.

A file without a receipt, or changed since, is the user's: a scan, a reference, or a mask that they corrected.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from prostaray.data.storage import Location
from prostaray.errors import InputError

FOLDER = ".prostaray"


@dataclass(frozen=True)
class Receipt:
    job: str  # names the input, the model and the outputs asked for
    image_digest: str
    result: dict[str, Any]
    files: list[str]  # all that were written together, in this folder
    sha256: str = ""
    replaced_sha256: str = ""  # a receipt goes before its file, and a kill may come between them


def has_receipt(file: Location) -> bool:
    return _place(file).exists()


def read_receipt(file: Location) -> Receipt | None:
    try:
        return Receipt(**json.loads(_place(file).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def finished_result(file: Location, job: str) -> dict[str, Any] | None:
    """The result that this job gave before, if all its files are as it left them."""
    receipt = read_receipt(file)
    for name in receipt.files if receipt else []:
        own = read_receipt(file.parent / name)
        if own is None or own.job != job or own.sha256 != _sha256_of(file.parent / name):
            return None
    return receipt.result if receipt else None


def require_replaceable(file: Location) -> None:
    if not file.exists() or file.info().size == 0:
        return
    receipt = read_receipt(file)
    if receipt is None or _sha256_of(file) not in (receipt.sha256, receipt.replaced_sha256):
        origin = "was changed after prostaray wrote it" if receipt else "was not written by `prostaray segment`"
        raise InputError(f"{file} exists and {origin}, so it is left alone. Choose another --out, or move it away.")


def deliver(contents: dict[Location, bytes], receipt: Receipt) -> None:
    for file in contents:
        require_replaceable(file)
    for file, content in contents.items():
        own = replace(receipt, sha256=hashlib.sha256(content).hexdigest(), replaced_sha256=_sha256_of(file))
        _place(file).write_text(json.dumps(asdict(own)))
        file.write_bytes(content)


def _place(file: Location) -> Location:
    return file.parent / FOLDER / f"{file.name}.json"


def _sha256_of(file: Location) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.info().is_file else ""
