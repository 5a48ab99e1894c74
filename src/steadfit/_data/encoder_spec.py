"""How a pretrained encoder is recorded, and the extra that it needs. This imports no torch."""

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
