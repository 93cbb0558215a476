"""Reads text files as editors, shells and git leave them on any system."""

import re
from pathlib import Path

from bs4 import UnicodeDammit


def read_text(path: Path) -> str:
    """Return a file's text without its byte order mark, and with a line feed ending each line."""
    # A byte order mark decides, as in PowerShell's UTF-16. Without one, these are tried in order.
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])
    # "\r\r\n" is what Windows makes of text that already had its line ends.
    return re.sub(r"\r+\n?", "\n", decoded.unicode_markup or "")
