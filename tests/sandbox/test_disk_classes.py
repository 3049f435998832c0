"""A claim on a machine that attaches only Hyperdisks, under the real engine."""

import pytest

from tests.check.cases import P
from tests.check.cases.google import CLAIM, G4
from tests.support import BASE, edited

pytestmark = pytest.mark.long


def test_the_claim_gets_its_class_and_a_machine_that_cannot_attach_it_is_refused(sandboxed):
    stack = sandboxed(sections := edited(BASE, CLAIM | G4))
    stack.up()
    kube = stack.box.cluster.kube
    (claim,) = kube.list("persistentvolumeclaims")
    made = kube.call("GET", f"/apis/storage.k8s.io/v1/storageclasses/{claim['spec']['storageClassName']}")
    assert made["parameters"] == {"type": "hyperdisk-balanced"}
    assert stack.changes() == []
    stack.write(edited(sections, {P + "gpu": "l4"}))
    said = stack.pulumi("preview", check=False)
    assert said.returncode
    assert "has a hyperdisk-balanced disk, which g2-standard" in said.stdout
    stack.destroy()
