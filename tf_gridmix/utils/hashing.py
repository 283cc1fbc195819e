"""Short, stable hashes of settings."""

import hashlib
import json
from typing import Any


def hash_json(value: Any) -> str:
    """Return eight hexadecimal digits that identify a JSON-serialisable `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
