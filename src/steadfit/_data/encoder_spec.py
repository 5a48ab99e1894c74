"""Which pretrained encoders a table needs. Choosing and recording them imports no torch."""

import re
from dataclasses import dataclass, field
from importlib.util import find_spec

from steadfit._errors import InputError

DEFAULT_ENCODERS = {
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "image": "facebook/dinov2-small",
}
_MODULES = {"text": ("sentence_transformers",), "image": ("transformers", "PIL")}


@dataclass(frozen=True)
class EncoderSpec:
    """All it takes to load the same encoder again.

    Attributes:
        kind: "text" or "image".
        name: A model on the Hugging Face Hub, or the absolute path of a folder.
        revision: The commit on the Hub, or for a folder `sha256:` and a digest of its files.
        width: The length of an embedding.
        prompt: What is put before each text.
        bfloat16: Whether the frozen text encoder runs in that precision, and not in float32.
    """

    kind: str
    name: str
    revision: str
    width: int
    prompt: str = ""
    bfloat16: bool = field(default=False, repr=False)  # The cache is named after the repr.


def is_installed(kind: str) -> bool:
    """Whether the extra of this name is installed."""
    return all(find_spec(module) for module in _MODULES[kind])


def how_to_install(kind: str) -> str:
    """The commands that add an extra."""
    return f"`./run install {kind}`, or `pip install '.[{kind}]'` in a clone"


def require_extra(kind: str) -> None:
    """Refuse to go on without an extra."""
    if not is_installed(kind):
        raise InputError(
            f"The {kind} encoder needs steadfit's `{kind}` extra, which is not installed. "
            f"Add it with {how_to_install(kind)}."
        )


def split_prompt(encoder: str | None) -> tuple[str | None, str | None]:
    """Take `prompt=`, which runs to the end, off `--encoder`.

    Examples:
        >>> split_prompt("intfloat/e5-small-v2,prompt=query: "), split_prompt("a/b")
        (('intfloat/e5-small-v2', 'query: '), ('a/b', None))
    """
    names, *prompt = re.split(r"(?:^|, *)prompt=", encoder or "", maxsplit=1)
    return (names or None, prompt[0]) if prompt else (encoder, None)


def split_bfloat16(encoder: str | None) -> tuple[str | None, bool]:
    """Take the word `bfloat16` off what `split_prompt` has left.

    Examples:
        >>> split_bfloat16("a/b, bfloat16"), split_bfloat16("bfloat16"), split_bfloat16("a/b")
        (('a/b', True), (None, True), ('a/b', False))
    """
    names, found = re.subn(r"(?:^|, *)bfloat16 *$", "", encoder or "")
    return (names or None, True) if found else (encoder, False)


def requested_encoders(encoder: str | None, kinds: list[str]) -> dict[str, str]:
    """Say which kind of column each name in `--encoder` is meant for.

    Examples:
        >>> requested_encoders("a/b", ["image"])
        {'image': 'a/b'}
        >>> requested_encoders("text=none,image=a/b", ["text", "image"])
        {'text': 'none', 'image': 'a/b'}
    """
    if encoder is None:
        return {}
    pairs = [part.strip().partition("=") for part in encoder.split(",")]
    if all(kind in DEFAULT_ENCODERS and name for kind, _, name in pairs):
        return {kind: name for kind, _, name in pairs}
    if encoder == "none":
        return {"text": "none"}
    if len(kinds) > 1:
        raise InputError(
            f"The table has both text and images, so say which {encoder!r} is for: "
            "--encoder text=NAME, --encoder image=NAME or --encoder text=NAME,image=NAME."
        )
    return {kinds[0] if kinds else "text": encoder}
