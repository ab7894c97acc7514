"""Makes a name that a sender chose safe to show, and to save a file under on any system."""

import re
import unicodedata

MAX_STEM_BYTES = 200
_MAX_EXTENSION_LENGTH = 10
_FORBIDDEN = '<>:"/\\|?*'
_WINDOWS_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d) ?(?:\.|$)", re.IGNORECASE)


def safe_filename(path: str) -> str:
    """Keeps only the last part of a path. The result may be empty."""
    # A leading dot would hide the file, and a leading dash would make its name a command's option.
    name = printable_filename(re.split(r"[/\\]", path)[-1], MAX_STEM_BYTES).lstrip(". -")
    return f"_{name}" if _WINDOWS_DEVICE.match(name) else name


def printable_filename(name: str, max_stem_bytes: int) -> str:
    """Replaces the characters that some system forbids. A name that is too long keeps its extension."""
    # The category C holds control characters, and those that reverse the text to disguise an extension.
    kept = ("_" if one in _FORBIDDEN or unicodedata.category(one)[0] == "C" else one for one in name)
    name = " ".join("".join(kept).split()).rstrip(". ")
    stem, dot, extension = name.rpartition(".")
    if not dot or len(extension) > _MAX_EXTENSION_LENGTH:
        stem, dot, extension = name, "", ""
    return stem.encode()[:max_stem_bytes].decode(errors="ignore").rstrip(". ") + dot + extension
