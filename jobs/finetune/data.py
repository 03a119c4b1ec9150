"""The data set: tell from a character's name, such as "INVERTED QUESTION MARK", what kind of character it is.

The names are Unicode's, and come with Python. To train on your own texts, replace LABELS and `load`.
"""

import random
import unicodedata

LABELS = ["letter", "mark", "number", "punctuation", "symbol"]

Example = tuple[str, int]


def load() -> tuple[list[Example], list[Example]]:
    """Texts with the indexes of their labels: some to train on, and others held out.

    Each label has the same number of texts, so guessing gets one in five right.
    """
    characters = [chr(code) for code in range(0x20000) if unicodedata.name(chr(code), "")]
    train: list[Example] = []
    held_out: list[Example] = []
    for index, label in enumerate(LABELS):
        # A Unicode category, such as "Po", starts with the initial of its kind.
        names = [unicodedata.name(c) for c in characters if unicodedata.category(c)[0] == label[0].upper()]
        chosen = [(name.lower(), index) for name in random.Random(0).sample(names, 750)]
        train += chosen[:650]
        held_out += chosen[650:]
    return train, held_out
