"""Class names that a mirror would swap, so that a flipped image would have the wrong labels."""

import re
from collections.abc import Sequence

# One of these words in a name is enough.
SIDED = {"left", "right", "clockwise", "counterclockwise", "anticlockwise", "cw", "ccw"}
# Two names that differ only by one of these pairs: as parts of words, or as whole words.
PARTS = (
    ("left", "right"),
    ("links", "rechts"),
    ("gauche", "droite"),
    ("gauche", "droit"),
    ("izquierd", "derech"),
    ("esquerd", "direit"),
    ("sinistr", "destr"),
    ("лев", "прав"),
    ("左", "右"),
    ("좌", "우"),
    ("east", "west"),
    ("←", "→"),
)
WORDS = (("l", "r"), ("lh", "rh"), ("lt", "rt"))
GLYPHS = (("b", "d"), ("p", "q"), ("2", "5"), ("<", ">"), ("(", ")"))  # as whole names


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def mirrored_classes(classes: Sequence[str]) -> list[str]:
    texts = {name.casefold(): name for name in classes}
    worded = {tuple(_words(name)): name for name in classes}
    found = {name for words, name in worded.items() if SIDED.intersection(words)}
    for pair in GLYPHS:
        if texts.keys() >= set(pair):
            found |= {texts[glyph] for glyph in pair}
    for one, other in PARTS:
        for text, name in texts.items():
            if one in text and (twin := texts.get(text.replace(one, other))):
                found |= {name, twin}
    for one, other in WORDS:
        for words, name in worded.items():
            swapped = tuple(other if word == one else word for word in words)
            if one in words and (twin := worded.get(swapped)):
                found |= {name, twin}
    return [name for name in classes if name in found]
