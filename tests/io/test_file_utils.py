"""Escaping of file names, and errors that name a file."""

import json
import os
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

from thermocnn.errors import UserError
from thermocnn.io.file_utils import wrap_read_errors
from thermocnn.utils.text import escape_unprintable

from ..helpers import save_matrix, simulate_torso
from .utils import build_directory_cohort, raises_read_error, read_content


@pytest.mark.parametrize(
    ("text", "expected"),
    [("José 1.txt", "José 1.txt"), ("Jos\udce9", "José"), ("\udc9b\x7f\n", "<9B><7F><0A>"), ("a\u202eb", "a<202E>b")],
)
def test_escape_unprintable(text, expected):
    assert escape_unprintable(text) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems reject these names")
def test_latin1_file_names_are_decoded_and_control_characters_escaped(tmp_path):
    save_matrix(tmp_path / os.fsdecode(b"saud\xe1vel/Jos\xe9/a.txt"), simulate_torso(0))
    path = save_matrix(tmp_path / "doente/p1/\x1b[2Ja.txt", simulate_torso(1))
    cohort = build_directory_cohort(tmp_path, negative=["saudável"])
    assert [sample.name for sample in cohort.samples] == ["doente/p1/<1B>[2Ja.txt", "saudável/José/a.txt"]
    with raises_read_error("<1B>[2Ja.txt"):
        read_content(path, b"")


@pytest.mark.parametrize("faulty_code", [lambda: None + 1, lambda: {}["key"], lambda: np.ones(3).reshape(2)])
def test_programming_error_is_not_reported_as_user_error(tmp_path, faulty_code):
    with pytest.raises((TypeError, KeyError, ValueError)) as exc_info, wrap_read_errors(tmp_path):
        faulty_code()
    assert not isinstance(exc_info.value, UserError)


@pytest.mark.parametrize("parse", [lambda: json.loads("[" * 10**6), lambda: struct.unpack("I", b""), b"\xff".decode])
def test_parser_error_is_reported_with_path(parse):
    with pytest.raises(UserError, match="a.json"), wrap_read_errors(Path("a.json")):
        parse()
