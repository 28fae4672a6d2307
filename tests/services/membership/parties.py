"""Sets parties up through the command line, each in a folder of its name."""

import re

from typer.testing import CliRunner

from fedxai_services.cli.main import app

ADDRESS = "localhost:8443"
NAMES = "north", "south", "west"


def fedxai(*words, answer=None):
    return CliRunner().invoke(app, list(map(str, words)), answer, catch_exceptions=False).stdout


def init(*more, address=ADDRESS, folder="hub"):
    return fedxai("init", "study", "--aggregator", address, "--dir", folder, *more)


def join(name, *more, address=ADDRESS, folder=None, federation="study"):
    """Returns the request's path."""
    folder = folder or name
    data = () if "--role" in more else ("--data", "rows.csv", "--person-column", "patient_id")
    fedxai("join", federation, name, "--aggregator", address, "--dir", folder, *data, *more)
    return f"{folder}/{name}.request.json"


def fingerprint_in(output):
    return re.search(r"Fingerprint +(\S+)", output)[1]


def add(*requests):
    """Returns the new roster's fingerprint."""
    return fingerprint_in(fedxai("roster", "add", *requests, "--dir", "hub"))


def accept(name, fingerprint, file="hub/study.roster.json"):
    return fedxai("roster", "accept", file, "--fingerprint", fingerprint, "--dir", name)


def found(address=ADDRESS):
    """A coordinator and three clients that have all accepted the roster, whose fingerprint it
    returns."""
    init(address=address)
    fingerprint = add(*(join(name, address=address) for name in NAMES))
    for name in NAMES:
        accept(name, fingerprint)
    return fingerprint
