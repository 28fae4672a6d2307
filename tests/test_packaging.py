"""It runs outside the checkout, and its generated stubs are up to date."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_outside_the_checkout(tmp_path, tool, source):
    if source == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    else:
        tool("git")
        package = f"git+{ROOT.as_uri()}"
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, package], check=True)

    def run(*arguments):
        env = os.environ | {"PYTHONPATH": str(site)}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    for name in ("fedxai", "fedxai_core", "fedxai_proto", "fedxai_security", "fedxai_services"):
        assert run("-c", f"import {name}; print({name}.__file__)").startswith(str(site))
    assert "Rule 1" in run(site / "bin/fedxai", "simulate", "--clients", "3")


def test_the_stubs_are_what_the_proto_file_generates(tmp_path):
    outputs = [f"--{kind}_out={tmp_path}" for kind in ("python", "pyi", "grpc_python")]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto", *outputs]
    subprocess.run([*protoc, "proto/fedxai_proto/v1/fedxai.proto"], cwd=ROOT, check=True)
    generated = list(tmp_path.rglob("*.py*"))
    assert len(generated) == 3
    for path in generated:
        assert path.read_text() == (ROOT / "proto" / path.relative_to(tmp_path)).read_text()
