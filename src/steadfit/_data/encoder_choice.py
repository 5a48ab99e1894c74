"""Which pretrained encoders a table gets, by its columns and `--encoder`."""

import re
from dataclasses import replace

from steadfit._data.columns import Column
from steadfit._data.encoder_spec import (
    DEFAULT_ENCODERS,
    EncoderSpec,
    how_to_install,
    is_installed,
    require_extra,
)
from steadfit._errors import InputError, listing

LARGER_TEXT_ENCODER = "sentence-transformers/all-mpnet-base-v2"


def choose_encoders(
    types: list[Column], encoder: str | None, *, larger: bool
) -> tuple[dict[str, EncoderSpec], list[str]]:
    """Give the encoder of each kind of column, and notes on the choice. See `fit_features`."""
    present = {kind: [c.name for c in types if c.kind == kind] for kind in DEFAULT_ENCODERS}
    encoder, prompt = split_prompt(encoder)
    encoder, bfloat16 = split_bfloat16(encoder)
    requested = requested_encoders(encoder, [kind for kind in present if present[kind]])
    encoders, notes = {}, []
    for kind, names in present.items():
        name = requested.get(kind)
        if not names:
            if name not in (None, "none"):
                notes.append(f"The encoder {name!r} was not used: no column holds {kind} data.")
        elif kind == "text" and (name == "none" or (name is None and not is_installed(kind))):
            offer = "" if name else f" A sentence encoder comes with {how_to_install(kind)}."
            notes.append(f"Read {listing(names)} as free text, through n-grams.{offer}")
        elif name == "none":
            raise InputError(f"Images need an encoder. To do without them, --ignore {names[0]!r}.")
        else:
            spec = _pin(kind, name, prompt, notes, larger=larger)
            encoders[kind] = replace(spec, bfloat16=bfloat16 and kind == "text")
            what = "free text" if kind == "text" else "images"
            notes.append(f"Read {listing(names)} as {what}, with the encoder {spec.name}.")
            if encoders[kind].prompt:
                notes.append(f"The encoder gets {encoders[kind].prompt!r} before each text.")
    if bfloat16 and "text" not in encoders:
        notes.append("bfloat16 was not used: it is for a text encoder, and there is none.")
    return encoders, notes


def _pin(
    kind: str, name: str | None, prompt: str | None, notes: list[str], *, larger: bool
) -> EncoderSpec:
    require_extra(kind)
    from steadfit._data.encoders import pin_encoder

    if larger and kind == "text" and name is None:
        try:
            return pin_encoder(kind, LARGER_TEXT_ENCODER, prompt)
        except InputError:  # A machine with no network may have been given the default alone.
            notes.append(
                f"The larger encoder {LARGER_TEXT_ENCODER} could not be loaded, so the default "
                "was used. Name it with --encoder to see why."
            )
    return pin_encoder(kind, name or DEFAULT_ENCODERS[kind], prompt)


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
