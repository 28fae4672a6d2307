import pytest


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """An empty folder with one small file of rows, and anchors that stay in it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "anchors"))
    rows = (
        f"{n},{n * 7 % 61},{('no', 'yes')[n % 2]},{n * 7 % 61 / 10 + n % 3}" for n in range(900)
    )
    (tmp_path / "rows.csv").write_text("\n".join(["patient_id,age,on,stay", *rows]) + "\n")
