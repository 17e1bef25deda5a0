"""Tables that another program has locked, as Excel does on Windows."""

from pathlib import Path

from thermocnn.utils.files import read_csv, write_csv


def test_locked_table_is_written_beside_it_until_it_is_released(tmp_path, monkeypatch, capsys):
    path, original_replace = tmp_path / "predictions.csv", Path.replace
    write_csv(path, ["score"], [[1]])

    def replace_unless_locked(source, target):
        if target == path:
            raise PermissionError(13, "Access is denied")
        return original_replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_locked)
        write_csv(path, ["score"], [[2]])
    (fallback_path,) = set(tmp_path.iterdir()) - {path}
    assert fallback_path.name in capsys.readouterr().out
    assert read_csv(path) == [{"score": "2"}]
    write_csv(path, ["score"], [[3]])
    assert (list(tmp_path.iterdir()), read_csv(path)) == ([path], [{"score": "3"}])
