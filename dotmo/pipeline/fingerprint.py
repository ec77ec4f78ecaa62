"""The fingerprint of an output's sources and configuration.

It is stored in the output's own header, so it is written and deleted atomically with the output.
"""

from hashlib import sha256
from pathlib import Path

from dotmo.io.ownership import FIGURE_SOFTWARE_TAG, RENDER_SOFTWARE_TAG, hash_file, read_software_tag


def compute_fingerprint(configuration: str, *source_paths: Path) -> str:
    """Hash the inputs of one output.

    Args:
        configuration: Everything besides the source files that determines the output.
        source_paths: Files whose contents are hashed, in order.

    Returns:
        "dotmo SOURCES-CONFIGURATION", with 24 and 16 hexadecimal digits.
    """
    digests = "".join(map(hash_file, source_paths))
    source_digest = digests if len(source_paths) == 1 else sha256(digests.encode()).hexdigest()
    return f"dotmo {source_digest[:24]}-{sha256(configuration.encode()).hexdigest()[:16]}"


def has_different_sources(stored_fingerprint: str, expected_fingerprint: str) -> bool:
    """Compare the source digests. Returns False if `stored_fingerprint` has no separate one."""
    source_digest, separator, _ = stored_fingerprint.partition("-")
    return bool(separator) and source_digest != expected_fingerprint.partition("-")[0]


def has_fingerprint(path: Path) -> bool:
    """Return whether the file is a tone-mapped output, and not a render, a visualization or a file of the user's."""
    return read_software_tag(path) not in (None, RENDER_SOFTWARE_TAG, FIGURE_SOFTWARE_TAG)
