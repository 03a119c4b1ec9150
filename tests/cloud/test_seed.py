"""What a seed may do to a volume."""

import pytest

from batchyard.cloud.data.seed_plan import Noted, SeedState, plan_seed

SEEDED = {"f": Noted("A", "1")}
FOUND = {"f": Noted("A", "")}

# The seed's contents; the volume's, each a content and a version; the rest of the state; what must happen.
CASES = {
    "new": ({"f": "A"}, {}, {}, {"send": ["f"]}),
    "unchanged": ({"f": "A"}, {"f": "A1"}, {"noted": SEEDED}, {}),
    "edited in the seed": ({"f": "B"}, {"f": "A1"}, {"noted": SEEDED}, {"send": ["f"]}),
    "edited in the volume": ({"f": "A"}, {"f": "U2"}, {"noted": SEEDED}, {"kept": ["f"]}),
    "edited in both": ({"f": "B"}, {"f": "U2"}, {"noted": SEEDED}, {"conflicts": ["f"]}),
    "edited alike": ({"f": "B"}, {"f": "B2"}, {"noted": SEEDED}, {}),
    "only touched in the volume": ({"f": "B"}, {"f": "A2"}, {"noted": SEEDED}, {"send": ["f"]}),
    "there before": ({"f": "A"}, {"f": "U1"}, {}, {"conflicts": ["f"]}),
    "there before, the same": ({"f": "A"}, {"f": "A1"}, {}, {}),
    "there before, then edited": ({"f": "B"}, {"f": "A1"}, {"noted": FOUND}, {"send": ["f"]}),
    "there before, then removed": ({}, {"f": "A1"}, {"noted": FOUND}, {"kept": ["f"]}),
    "removed": ({}, {"f": "A1", "other": "U1"}, {"noted": SEEDED}, {"delete": ["f"]}),
    "removed, but edited": ({}, {"f": "U2"}, {"noted": SEEDED}, {"kept": ["f"]}),
    "a note of somebody's version": ({"f": "B"}, {"f": "U1"}, {"noted": SEEDED}, {"conflicts": ["f"]}),
    "the same, removed": ({}, {"f": "U1"}, {"noted": SEEDED}, {"kept": ["f"]}),
    "volume made again": ({"f": "A"}, {}, {"noted": SEEDED, "first": True}, {"send": ["f"]}),
    "made again and filled": (
        {"f": "A"},
        {"f": "U2"},
        {"noted": SEEDED, "first": True},
        {"conflicts": ["f"]},
    ),
    "interrupted": ({"f": "B"}, {"f": "B2"}, {"noted": SEEDED, "pending": {"f": ["B"]}}, {}),
    "interrupted, edited": ({"f": "C"}, {"f": "B2"}, {"pending": {"f": ["B"]}}, {"send": ["f"]}),
    "interrupted, undone": (
        {"f": "A"},
        {"f": "B2"},
        {"noted": SEEDED, "pending": {"f": ["B"]}},
        {"send": ["f"]},
    ),
    "interrupted, removed": ({}, {"f": "B2"}, {"pending": {"f": ["B"]}}, {"delete": ["f"]}),
    "interrupted, uploaded": ({"f": "B"}, {"f": "U2"}, {"pending": {"f": ["B"]}}, {"conflicts": ["f"]}),
    "another case, blobs": ({"f": "A"}, {"F": "U1"}, {}, {"send": ["f"]}),
    "another case, share": ({"f": "A"}, {"F": "U1"}, {"ignores_case": True}, {"conflicts": ["F"]}),
    "renamed by case": (
        {"F": "A"},
        {"f": "A1"},
        {"noted": SEEDED, "ignores_case": True},
        {"delete": ["f"], "send": ["F"]},
    ),
    "twins": ({"f": "A", "F": "B"}, {}, {"ignores_case": True}, {"twins": ["f", "F"], "send": ["f", "F"]}),
    "a folder over a file": ({"f/g": "A"}, {"f": "U1"}, {}, {"conflicts": ["f"], "send": ["f/g"]}),
    "a file over a folder": ({"f": "A"}, {"f/g": "U1"}, {}, {"conflicts": ["f/g"], "send": ["f"]}),
}


@pytest.mark.parametrize(("wanted", "volume", "rest", "expected"), CASES.values(), ids=list(CASES))
def test_the_plan(wanted, volume, rest, expected):
    state = SeedState(wanted, {path: file[1] for path, file in volume.items()}, **rest)
    plan = plan_seed(state, lambda path: volume[path][0])
    assert {key: value for key, value in vars(plan).items() if value and key != "noted"} == expected


def test_an_unchanged_file_is_not_read():
    state = SeedState({"f": "A", "g": "A"}, {"f": "1", "g": "7"}, SEEDED | {"g": Noted("A", "")})
    assert plan_seed(state, pytest.fail).noted == state.noted
