"""Names for contents."""

import hashlib
import json
from typing import Any


def digest(*contents: Any) -> str:
    """A short hash of bytes, or of anything that JSON can hold, whatever the order of its keys."""
    hashed = hashlib.sha256()
    for content in contents:
        hashed.update(content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode())
    return hashed.hexdigest()[:16]


def sha256(content: bytes) -> str:
    """The whole hash, for a checksum that other tools can verify."""
    return hashlib.sha256(content).hexdigest()
