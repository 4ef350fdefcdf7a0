"""Payloads that come from a file or from a command's output."""

from typing import IO

MAX_PAYLOAD_BYTES = 65_536


def read_payload(file: IO[bytes]) -> str:
    """The text without the one line ending that editors and echo add. Raises ValueError."""
    data = file.read(MAX_PAYLOAD_BYTES + len(b"\r\n") + 1)
    if data.endswith(b"\n"):
        data = data[:-1].removesuffix(b"\r")
    if len(data) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"the payload is larger than {MAX_PAYLOAD_BYTES} bytes")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("the payload is not UTF-8 text") from None
    if "\0" in text:
        raise ValueError("the payload has a NUL character, which no variable can hold")
    return text
