"""`make scale` still runs. With three nodes its rates mean nothing, and none is checked."""

import pytest

from benchmarks.scale.__main__ import measure
from benchmarks.scale.forms import FORMS
from benchmarks.scale.views import measure_large


@pytest.mark.parametrize(("form", "slices"), [("shared", "1"), ("slots", "2")])
def test_a_real_scheduler_places_pods_on_copies_of_an_agents_slices(form, slices):
    line = measure(FORMS[form], nodes=3, pods=60, seconds=60)

    assert line.split(" | ")[1] == slices  # and it raises unless pods are bound


def test_every_view_runs_against_a_real_api_server():
    assert len(list(measure_large(nodes=3, claims=6))) == 8  # and a wrong exit status raises
