"""The tuning sweeps."""

import pytest

from warpup.measure.tune import SWEEPS, needs


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_compiles_a_candidate_with_no_gpu(name, monkeypatch):
    sweep = SWEEPS[name]
    monkeypatch.setitem(SWEEPS, name, sweep._replace(cases=sweep.cases[:1]))
    ((shared, _),) = needs(name, sweep.candidates[0], "sm_80", 108).values()
    assert 0 < shared < 163 * 1024
