"""What "A server" says of the recording `serve`."""

import pytest

from warpup.lessons.engine.benchmark import MODEL, REQUESTS
from warpup.lessons.server import latencies
from warpup.lessons.server.latencies import LIMITS, OUTPUT, PROMPT
from warpup.measure import load_reports, recordings

PAGE = "chapters/serving/server"


@pytest.fixture(scope="module")
def recording():
    return recordings.load("serve")


@pytest.fixture(scope="module")
def loads(recording):
    return {one.rate: one for one in latencies.loads(recording)}


@pytest.mark.parametrize(
    ("shares", "highest"),
    [
        ({10: 1, 20: 0.9, 30: 0.5}, 20),
        ({30: 0.95, 10: 1, 20: 0.89}, 10),
        ({10: 0.5, 20: 1}, None),
    ],
)
def test_the_highest_rate_is_the_last_before_a_failure(shares, highest):
    assert latencies.highest_rate(shares) == highest


def test_the_chapter_states_the_experiment(says, recording, loads):
    says(PAGE, f"with random weights in the {MODEL} shape")
    says(PAGE, f"about {PROMPT} tokens of prompt and {OUTPUT} of answer")
    says(PAGE, f"within {1000 * LIMITS.ttft:g} ms and its TPOT within {1000 * LIMITS.tpot:g} ms")
    says(PAGE, f"{REQUESTS} requests at once")
    says(PAGE, "each test sent requests for under three seconds")
    says(PAGE, "came about a tenth slower than their nominal rates")
    for rate, one in loads.items():
        last = one.measured[-1].arrival
        assert last < 3
        assert 0.85 < len(one.measured) / last / rate < 0.95
    says(PAGE, f"rests on one request in {len(loads[20].measured)}")


def test_goodput_collapses_where_the_replay_sees_no_difficulty(says, loads):
    measured, modelled = zip(*(one.summaries() for one in loads.values()), strict=True)
    says(PAGE, "So we expect every rate up to 220 a second to be easy.")
    assert max(loads) == 220
    assert all(one["good_share"] == 1 for one in modelled)
    shares = {rate: one["good_share"] for rate, one in zip(loads, measured, strict=True)}
    says(PAGE, "Up to 100 a second every request was good, and at 140 only half were.")
    assert [shares[rate] for rate in (20, 60, 100)] == [1, 1, 1]
    assert 0.45 < shares[140] < 0.55

    says(PAGE, "the server finishes more requests than ever, and nearly all of them late")
    assert shares[220] < 0.15
    assert measured[-1]["tokens_per_s"] == max(one["tokens_per_s"] for one in measured)
    lasts = round(LIMITS.ttft + OUTPUT * LIMITS.tpot, 1)
    rate = latencies.highest_rate(shares)
    says(PAGE, f"{rate} good requests a second that last up to about {lasts} s each")
    says(PAGE, f"each need only {rate * lasts:.0f} places")


def test_where_the_replay_is_wrong(says, loads):
    errors = {rate: load_reports.errors(*one.summaries()) for rate, one in loads.items()}
    says(PAGE, "At the median of the six rates")
    assert len(errors) == 6
    says(PAGE, "too low under light load, and far too low under heavy load")
    assert -0.5 < errors[20]["tpot_p50_s"] < -0.1
    assert errors[220]["tpot_p50_s"] < -0.7
    says(PAGE, "It has the first token far too early throughout")
    assert all(error["ttft_p50_s"] < -0.5 for error in errors.values())


def test_what_a_request_adds(says, recording, loads):
    offline, streamed = (recording.where(name=name)[0] for name in ("offline", "streamed"))
    light, modelled = loads[20].summaries()
    waited = 1000 * (light["ttft_p50_s"] - modelled["ttft_p50_s"] - light["tpot_p50_s"])
    says(PAGE, "A request waits several milliseconds for Python")
    assert 4 < waited < 10
    says(PAGE, "the workload loses only about half of that for each")
    assert 0.4 < (streamed["ms"][0] - offline["ms"][0]) / REQUESTS / waited < 0.6
