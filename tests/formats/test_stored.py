"""What users have stored opens whole in every later release.

Each archive holds what one format version wrote for a few jobs on generated rows. Never regenerate
one: a new version adds an archive of its own.
"""

import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fedxai_core import load_model
from fedxai_core.errors import FedxaiError
from fedxai_security.audit.log import read_record
from fedxai_security.audit.verify.verify import verify
from fedxai_security.identity import pki
from fedxai_security.ledger.anchor import FileAnchor
from fedxai_security.ledger.ledger import Ledger, read_ledger
from fedxai_security.policy import Policy, Refusal
from fedxai_security.privacy.accounting import Cost
from fedxai_services.network.trust import load_roster
from fedxai_services.storage.store import Store
from tests.security.harness import credentials


def unpacked(version, folder):
    with tarfile.open(Path(__file__).with_name(f"version-{version}.tar.xz")) as archive:
        for member in archive:
            (path := folder / member.name).parent.mkdir(exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def stored(tmp_path):
    return unpacked(1, tmp_path)


@pytest.mark.parametrize(("name", "value"), [("rules", 1.568950435), ("network", 2.222381023)])
def test_a_model_predicts_what_it_did(stored, name, value):
    model = load_model(stored / f"{name}.json")
    assert model.predict(np.array([[0.5, -1.0]])) == pytest.approx([value])


def test_a_model_of_a_later_version_is_refused_by_name(stored):
    path = stored / "rules.json"
    path.write_text(path.read_text().replace('"version": 1', '"version": 3'))
    with pytest.raises(FedxaiError, match="format version 3"):
        load_model(path)


def opened(stored, policy):
    own = credentials(pki.new_ca(), "c0")
    anchor = FileAnchor(stored / "anchor")
    anchor.read()
    anchor.write(read_ledger(stored)[-1].data)
    ledger = Ledger(stored, anchor, policy, lambda: own)
    ledger.adopt(b"catalogue", None)
    return closing(ledger)


def test_a_ledger_keeps_its_charges_and_takes_new_entries(stored):
    before = [entry.data for entry in read_ledger(stored)]
    with opened(stored, Policy()) as ledger:
        assert ledger.standing.spent == pytest.approx(0.737475102) and ledger.standing.exact_sums
        assert ledger.standing.budget.set_aside == pytest.approx(1e-7)
        assert (ledger.standing.unit, ledger.standing.jobs_left) == ("row", 7)
        ledger.reserve("next", b"next", Cost(0.1))
    assert [entry.data for entry in read_ledger(stored)][: len(before)] == before


def test_a_ledger_that_cannot_afford_to_set_delta_aside_opens_exhausted(stored):
    old = read_ledger(stored)[-1].link.record.standing
    with opened(stored, Policy(epsilon=old.budget.epsilon_after(old.spent) + 0.01)) as ledger:
        assert (ledger.standing.spent, ledger.standing.share_used) == (old.spent, 1)
        with pytest.raises(Refusal, match="does not fit"):
            ledger.reserve("next", b"next", Cost(1e-6))


def test_the_job_store_keeps_its_jobs_models_and_log(stored):
    with closing(Store(stored, None)) as store:
        jobs = [(job.name, job.phase, job.spec.method) for job in store.jobs()]
        assert jobs == [("rules", "succeeded", "tsk"), ("network", "succeeded", "fedavg")]
        assert store.model("rules") == (stored / "rules.json").read_bytes()
        assert read_record(store.log()[-1]).link.record.phase == "succeeded"
        assert set(store.newest_receipts()) == {"c0", "c1", "c2"}


def verified(folder):
    heads = {path.name: path.read_bytes() for path in folder.glob("*.head")}
    roster = load_roster(folder / "roster.yaml")
    return verify((folder / "log.bundle").read_bytes(), [roster], heads)


def test_an_audit_bundle_still_verifies(stored):
    verdict = verified(stored / "audit")
    assert [job.name for job in verdict.jobs] == ["rules", "network"] and not verdict.unchecked


def test_what_version_2_stored_opens_whole(tmp_path):
    stored = unpacked(2, tmp_path)
    values = {"rules": 0.645, "curves": 0.509516667, "network": 1.359193148}
    with closing(Store(stored, None)) as store:
        for name, value in values.items():
            assert store.model(name) == (path := stored / f"{name}.json").read_bytes()
            assert load_model(path).predict(np.array([[0.5, -1.0]])) == pytest.approx([value])
    with opened(stored, Policy(allow_exact=True)) as ledger:
        assert ledger.standing.spent == pytest.approx(0.733719382) and ledger.standing.exact_sums
    verdict = verified(stored / "audit")
    assert [job.name for job in verdict.jobs] == list(values) and not verdict.unchecked
