"""The cache key of extracted features."""

import pytest

from thermocnn.features.caching import compute_source_digest


@pytest.mark.parametrize(("path", "is_included"), [("layers/channels.py", True), ("data/script.py", False)])
def test_source_digest_covers_subpackages_but_no_other_directories(tmp_path, path, is_included):
    for directory in ("layers", "data"):
        (tmp_path / directory).mkdir()
    (tmp_path / "layers/__init__.py").touch()
    network_file = str(tmp_path / "network.py")
    previous_digest = compute_source_digest(network_file)
    (tmp_path / path).write_text("GAIN = 5")
    compute_source_digest.cache_clear()
    assert (compute_source_digest(network_file) != previous_digest) == is_included
