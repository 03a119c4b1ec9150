import pytest

from batchyard.node.output_names import blob_fault, name_warnings, share_fault


@pytest.mark.parametrize(
    ("path", "on_share", "in_blob"),
    [
        *((f"a/b{sign}c", "names with \\ :", None) for sign in ':*?"<>|'),
        ("a\\b", "names with \\ :", "backslash"),
        *((name, "control", "control") for name in ("a\nb", "a\x81", "a\udcff")),
        ("a/end.", "end in", "end in"),
        ("a/end ", "end in", None),
        *((f"a/{name}", "reserved", None) for name in ("nul", "COM1", "clock$")),
        ("é" * 256, "over 255", None),
        ("abcdefghi/" * 205 + "f", "2,048", "1,024"),
        ("a/" * 251 + "f", "250 folders", None),
        *((name, None, None) for name in ("a b/é.txt", ".hidden", "console", "com10", "x" * 255)),
    ],
)
def test_the_names_that_azure_cannot_hold(path, on_share, in_blob):
    for fault, expected in ((share_fault(path), on_share), (blob_fault(path), in_blob)):
        assert expected in fault if expected else fault is None


@pytest.mark.parametrize(("kind", "count"), [("share", 2), ("blob", 0), ("nfs", 0)])
def test_each_kind_of_fault_is_one_short_warning(tmp_path, kind, count):
    for name in ("Model/a", "model/b", "0:/x?", "1:", "2:", "3:", "4:", "fine"):
        (tmp_path / name).mkdir(parents=True)
    expected = [
        "on Azure, a share cannot hold names with \\ : * ? \" < > |: 'v/o/0:', 'v/o/1:', 'v/o/2:' and 2 more. ",
        "on Azure, names on a share that differ only by case are one and the same file or folder: "
        "'v/o/Model', 'v/o/model'. ",
    ]
    found = name_warnings([(tmp_path, "v/o", kind)])
    assert found == [f"{text}Choose other names in the job." for text in expected[:count]]
