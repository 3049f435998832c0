"""Reads the phrases by which release 0.2.0 named, in states, records and publications, what a run uses."""

import re

_PHRASES = {
    r"the volume (\S+) \(as the claim (\S+)\)": r"volume \1 \2",
    r"the volume (\S+)": r"volume \1 \1",
    r"the (template|pool|secret|queue|priority|service) (\S+)": r"\1 \2",
    r"the Google account (\S+)": r"account \1",
    r"the Ray cluster (\S+)": r"server \1",
    r"the right of (\S+) to (write|read)(?: to)? the bucket (\S+)": r"\2 \1 \3",
    r"a bucket for the large code of (\S+)": r"code \1",
}


def as_key(stored: str) -> str:
    """Returns today's key for such a phrase. A key stays as it is."""
    found = ((re.fullmatch(phrase, stored), key) for phrase, key in _PHRASES.items())
    return next((match.expand(key) for match, key in found if match), stored)
