import subprocess
import sys

import pytest

import fedxai
import fedxai_core

SLOW = {"kubernetes", "matplotlib", "opendp", "pandas", "pyarrow", "scipy", "sklearn", "torch"}


def test_every_name_loads_and_the_cores_are_among_them():
    assert all(getattr(fedxai, name).__name__ == name for name in fedxai.__all__)
    assert all(getattr(fedxai, name) is getattr(fedxai_core, name) for name in fedxai_core.__all__)
    assert not hasattr(fedxai, "Simulate")


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import fedxai, fedxai_services.cli.main", {"numpy", "grpc", "cryptography", *SLOW}),
        ("from fedxai import load_model", {"grpc", "cryptography", *SLOW}),
        ("from fedxai import Federation, simulate", SLOW),
    ],
)
def test_nobody_waits_for_a_library_that_they_do_not_use(code, unwanted):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert not unwanted & set(subprocess.check_output(command, text=True).split())
