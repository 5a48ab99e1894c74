"""Showing users' text without letting it steer the terminal or reorder the page."""

import re

# Control characters, direction marks, and the halves of characters that cannot be encoded.
_UNSEEN = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: object, *, keep: str = "") -> str:
    r"""Spell out the characters that act instead of showing, except those in `keep`.

    Examples:
        >>> inert("a\x1b[31m\n"), inert("a\tb\n", keep="\n")
        ('a\\x1b[31m\\n', 'a\\tb\n')
    """
    return _UNSEEN.sub(lambda hit: hit[0] if hit[0] in keep else ascii(hit[0])[1:-1], str(text))
