"""Languages' English names and the codes that translation models give them, by Unicode's CLDR."""

import re
from collections.abc import Iterable

_SAME_LANGUAGE = 5
"""In CLDR's distances, regions of one language are at most this far apart; neighbours, such as Danish and Norwegian,
and other scripts are further."""


def language_named(name: str) -> str | None:
    """The tag for a name, as `pt-BR` for Brazilian Portuguese."""
    import langcodes

    try:
        tag = str(langcodes.find(name, "en"))
    except LookupError:
        return None
    # The look-up accepts any words after a name, but "French cooking" is no language.
    return None if " " in name and language_named(name.rpartition(" ")[0]) == tag else tag


def matching_code(tag: str, codes: Iterable[str]) -> str | None:
    """Which of a model's codes, such as `fr`, `fra`, `fra_Latn` or `fr_XX`, stands for the language."""
    import langcodes

    # mBART's regions are made up, and Marian names families of languages in capitals.
    tags = {code: re.sub(r"_[A-Z]{2}$", "", code) for code in codes}
    distances = {code: langcodes.tag_distance(tag, one) for code, one in tags.items() if langcodes.tag_is_valid(one)}
    close = [code for code, distance in distances.items() if distance <= _SAME_LANGUAGE]
    return min(close, key=lambda code: (distances[code], code), default=None)
