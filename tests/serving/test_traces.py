import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest

from warpup.measure import public_traces
from warpup.serving import trace_files, workloads
from warpup.serving.trace_files import read_trace
from warpup.serving.traces import Arrival, Trace

AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2023-11-16 23:59:58.25,1024,44
2023-11-16 23:59:59.75,396,109
2023-11-17 00:00:01.50,7,1
"""
VIDUR = "arrived_at,num_prefill_tokens,num_decode_tokens\n10,1024,44\n11.5,396,109\n13.25,7,1\n"
CLEAN = [Arrival(0, 1024, 44), Arrival(1.5, 396, 109), Arrival(3.25, 7, 1)]
MOONCAKE = "timestamp,input_length,output_length\n0,1024,44\n1500,396,109\n3250,7,1\n"
BURST = """Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type
5,ChatGPT,1024,44,1068,API log
6,GPT-4,0,0,0,API log
6.5,ChatGPT,396,109,505,Conversation log
7,ChatGPT,30,0,30,API log
8.25,GPT-4,7,1,8,API log
"""
LENGTHS = "num_prefill_tokens,num_decode_tokens\n"
DATES = ("2023-11-16T23:59:58.25Z", "2023-11-16T23:59:59.75Z", "2023-11-17T00:00:01.5Z")
LINE = '{"timestamp": 0, "input_length": 600, "output_length": 2, "hash_ids": [1, 2]}\n'


def edit(text, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def dated(first, second, text=AZURE):
    return edit(text, "2023-11-16", first, "2023-11-17", second)


def timed(text, *times):
    header, *rows = text.splitlines()
    rows = (f"{time},{row.partition(',')[2]}" for time, row in zip(times, rows, strict=True))
    return "\n".join([header, *rows])


def records(text):
    return list(csv.DictReader(text.splitlines()))


def as_lines(text):
    return "\n".join(map(json.dumps, records(text)))


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, saved_as="utf-8", **options):
        (tmp_path / "trace").write_bytes(text.encode(saved_as))
        return read_trace(tmp_path / "trace", **options)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        AZURE,
        VIDUR,
        AZURE.lower(),
        VIDUR.upper(),
        "\ufeff" + edit(AZURE, "\n", "\r\n"),
        edit(AZURE, "\n", "\r"),
        edit(AZURE, ",", "\t"),
        edit(AZURE, ",", ", "),
        edit(AZURE, ",", ";", ".", ","),
        edit(VIDUR, ",", ";", ".", ",", "1024", "1.024"),
        edit(VIDUR, ",", "\t", "1024", "1,024"),
        edit(VIDUR, "1024", '"1,024"', "44", "44.0", "396", "3.96e2"),
        "Monday's requests,,\n\n" + edit(AZURE, "\n", "\n,,\n\n"),
        edit(AZURE, "\n", ',"a, b"\n'),
        edit(AZURE, "44\n", "44,,\n"),
        "\n".join(f"{n},{line}" for n, line in enumerate(AZURE.splitlines())),
        "\n".join(AZURE.splitlines()[n] for n in (0, 3, 1, 2)),
        dated("11/16/2023", "11/17/2023"),
        dated("11/16/23", "11/17/23"),
        dated("16/11/2023", "2023-11-17"),
        dated('"Thu, Nov 16, 2023', '"Fri, Nov 17, 2023', edit(AZURE, "5,", '5",', "50,", '50",')),
        dated("16.11.2023", "17.11.2023"),
        dated("2023/11/16", "2023/11/17"),
        dated("16-Nov-2023", "17-Nov-2023"),
        dated("31/01/2024", "01/02/2024"),
        dated("03/04/2024", "03/04/2024", edit(AZURE, "23:59", "10:59", "00:00", "11:00")),
        edit(AZURE, "23:59:58.25", "11:59:58.25 PM", "00:00:01.50", "12:00:01.5 AM"),
        edit(AZURE, " 23", "T23", "17 00:00:01.50", "17T01:00:01.50+01:00", "5,", "5Z,"),
        edit(AZURE, "5,", "5 PST,", "50,", "50 PST,"),
        edit(AZURE, ",", "|"),
        edit(AZURE, "TIMESTAMP", "arrived_at"),
        edit(VIDUR, "arrived_at", "Arrived at", "num_decode_tokens", "Num decode tokens"),
        timed(AZURE, 1_700_000_000, 1_700_000_001.5, 1_700_000_003.25),
        timed(VIDUR, 1_700_000_000, 1_700_000_001.5, 1_700_000_003.25),
        timed(VIDUR, *DATES),
        MOONCAKE,
        BURST,
        as_lines(MOONCAKE),
        as_lines(AZURE),
        as_lines(timed(MOONCAKE, *DATES)),
        edit(as_lines(MOONCAKE), "}", ', "hash_ids": null}'),
        json.dumps(records(VIDUR), indent=2),
        pytest.param(edit(VIDUR, "s\n", "s,prompt\n", "44", "44," + "x" * 140_000), id="long cell"),
    ],
)
def test_every_spelling_gives_the_clean_trace(read, text):
    assert read(text).requests == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edit(AZURE, "396", "many"), "line 3, column ContextTokens: 'many' is not a whole"),
        (edit(AZURE, "396", "-396"), "line 3, column ContextTokens"),
        (edit(AZURE, "396", "39.600"), "line 3, column ContextTokens"),
        (edit(AZURE, "396", "1e400"), "line 3, column ContextTokens"),
        (edit(AZURE, ",109", ""), "line 3, column GeneratedTokens: the value is missing"),
        ("Title\n" + edit(AZURE, "44\n", "44\n\n", "396", "?"), "line 5, column ContextTokens"),
        (edit(AZURE, "1024", "1,024"), "line 2, column 4: the header has only 3"),
        (edit(AZURE, "396", '"396'), "line 3: .*quotes"),
        (edit(AZURE, "-17", "-32"), "line 4, column TIMESTAMP: .* is not a date"),
        (edit(AZURE, "2023-11-17", "1970-01-01"), "line 4, column TIMESTAMP: .* over a year"),
        (dated("03/04/2024", "04/04/2024"), "line 2, .* day-first or month-first"),
        (
            dated("16/11/2023", "11/17/2023"),
            "line 4, .* is month-first, and the column is day-first",
        ),
        (edit(AZURE, ":58.25", ""), "line 2, column TIMESTAMP: .* lost its seconds"),
        (edit(AZURE, "2023-11-16 23:", ""), "line 2, column TIMESTAMP: .* its hour"),
        (edit(AZURE, "2023-11-16 ", ""), "line 2, column TIMESTAMP: .* lost its date"),
        (timed(AZURE, 45246.99, 45246.995, 45247.01), "days or seconds"),
        (
            AZURE.split()[0] + "\n2023-11-16 10:00:00,1,1\n2023-11-16 10:01:00,1,1" * 10,
            "lost their seconds",
        ),
        (edit(VIDUR, ",", ";", "1024", "1.000"), "line 2, column num_prefill_tokens: .* ambiguous"),
        (edit(VIDUR, "11.5", "nan"), "line 3, column arrived_at: 'nan' is not a number"),
        (edit(AZURE, "GeneratedTokens", "Out"), "column GeneratedTokens: it is missing"),
        (edit(VIDUR, "arrived_at", "num_decode_tokens"), "more than once"),
        (timed(AZURE, "23:59:59Z", "00:00:01Z", "00:00:02Z"), "line 2, .* lost its date"),
        (edit(AZURE, "5,", "5 PST,", "50,", "50 PDT,"), "line 4, .* another time zone"),
        (edit(AZURE, "50,", "50+01:00,"), "line 4, .* another time zone"),
        (timed(AZURE, *["1.70E+12"] * 3), "line 2, .* lost its last digits"),
        (LENGTHS + "10,0\n", "no requests with both"),
        (edit(LINE, "}", ', "Input_Length": 7}'), "line 1, column Input_Length: .* more than once"),
        (f"[{LINE}, 5]", "item 2, column 1"),
        ("ContextTokens,GeneratedTokens,input_length,output_length\n1,2,3,4", "several formats"),
        ("a,b\n1,2\n", "no known header"),
        ("", "has no requests"),
        (AZURE.split()[0], "has no requests"),
        (LINE + "\n" + LINE[:20], "line 3, column 18"),
        (LINE + "[1]", "line 2, column 1"),
        (LINE + edit(LINE, "600", "true"), "line 2, column input_length"),
        (LINE + edit(LINE, "output_length", "x"), "line 2, column output_length: .* missing"),
        (edit(LINE, "[1, 2]", "[1, [2]]"), "line 1, column hash_ids"),
        (edit(LINE, "[1, 2]", "[1, 2, 3]"), "line 1, column hash_ids: there are 3 ids"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(ValueError, match=f"trace.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        *(
            (edit(VIDUR, "arrived_at", name), {"time_column": name, "time_unit": "s"})
            for name in ("arrival_time", "time", "arrived_at (s)", "t")
        ),
        (edit(VIDUR, "arrived_at", "Timestamp"), {"time_unit": "s"}),
        (
            timed(edit(VIDUR, "arrived_at", "arrived_at_ms"), 0, 1500, 3250),
            {"time_column": "arrived_at_ms", "time_unit": "ms"},
        ),
        (edit(AZURE, "TIMESTAMP", "wann"), {"time_column": "wann"}),
        (timed(VIDUR, *(1_700_000_000_000 + n for n in (0, 1500, 3250))), {"time_unit": "ms"}),
        (as_lines(timed(MOONCAKE, 1.7e9, 1.7e9 + 1.5, 1.7e9 + 3.25)), {"time_unit": "s"}),
        (timed(MOONCAKE, 0, 1.5, 3.25), {"time_unit": "s"}),
        (timed(AZURE, 0, 1.5, 3.25), {"time_unit": "s"}),
        (timed(VIDUR, 0, '"1,500"', '"3,250"'), {"decimal": ","}),
        (edit(VIDUR, "1024", "1024.000", "396", "396.000"), {"decimal": "."}),
        (edit(MOONCAKE, "1024", "1.024"), {"decimal": ","}),
        (dated("23-11-16", "23-11-17"), {"date_order": "ymd"}),
        (dated("24/05/10", "24/05/11"), {"date_order": "ymd"}),
        (dated("16/11/23", "17/11/23"), {"date_order": "dmy"}),
        (dated("03/04/2024", "03/05/2024"), {"date_order": "mdy"}),
        (AZURE + "Total,1427,154\n", {"totals": "skip"}),
        (VIDUR + ",1427,154\n", {"totals": "skip"}),
        (VIDUR + "Average,475.7,51.3\n", {"totals": "skip"}),
        (
            edit(AZURE, "ContextTokens", "in", "GeneratedTokens", "out"),
            {"prompt_column": "in", "output_column": "out"},
        ),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_flag_that_settles_it(read, text, options):
    with pytest.raises(ValueError, match="--" + next(iter(options)).replace("_", "-")):
        read(text)
    assert read(text, **options).requests == CLEAN


def test_the_trace_says_what_was_read_and_what_was_not(read):
    source = read(BURST).source
    assert source.columns["time"] == {"name": "Timestamp", "unit": "s"}
    assert (source.unread_columns, source.empty_rows) == (["Model", "Total tokens", "Log Type"], 2)
    ignored = read(edit(VIDUR, "arrived_at", "time"), ignore_column=["time"])
    assert (ignored.rate, ignored.source.unread_columns) == (None, ["time"])
    assert (
        read(dated("16.11.2023", "17.11.2023")).source.columns["time"]["unit"].endswith("day-first")
    )


def test_a_spreadsheets_serial_dates_are_days(read):
    trace = read(timed(AZURE, 45246.5, 45246.75, 45247), time_unit="days")
    assert [request.time / 3600 for request in trace.requests] == [0, 6, 12]


def test_dates_in_two_spellings_keep_their_own_orders(read):
    text = "\n".join(AZURE.splitlines()[:3])
    trace = read(timed(text, "16/11/2023 23:59:59", "2023-12-01 00:00:01"))
    assert trace.requests[1].time == 14 * 86_400 + 2


@pytest.mark.parametrize("label", ["Total", "Gesamt", ""])
def test_a_row_of_totals_is_not_taken_for_a_request(read, label):
    text = f"id,{LENGTHS}1,10,5\n2,20,5\n{label},30,10\n"
    with pytest.raises(ValueError, match="line 4 looks like a row of totals"):
        read(text)
    assert read(text, totals="skip").prompt_tokens == 30
    assert read(text, totals="read").prompt_tokens == 60
    assert read(edit(text, f"{label},30", "3,30")).prompt_tokens == 60


def test_a_count_with_three_decimals_is_ambiguous(read):
    with pytest.raises(ValueError, match=r"line 2, .* ambiguous"):
        read(text := LENGTHS + "1.000,5\n2.000,5\n")
    assert [read(text, decimal=mark).prompt_tokens for mark in ".,"] == [3, 3000]


def test_prefixes_are_read_or_asked_about(read):
    table = "input_length,output_length,hash_ids\n" + '2048,1,"[1, 2, 3, 4]"\n' * 2
    assert read(table).ideal_hit_rate() == 0.5
    assert read(table.replace("[1, 2", "[1.0, 2.0", 1)) == read(table)
    for text, flag, options in (
        (edit(table, "hash_ids", "hash_id"), "--prefix-column", {"prefix_column": "hash_id"}),
        (edit(table, ", 3, 4", ""), "--prefix-block", {"prefix_block": 1024}),
    ):
        for form in (text, as_lines(text)):
            with pytest.raises(ValueError, match=flag):
                read(form)
            assert read(form, **options).ideal_hit_rate() == 0.5
    assert read(edit(table, ", 3, 4", ""), prefix_block=512).ideal_hit_rate() == 0.25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_unit": "h"}, "--time-unit must be one of"),
        ({"prefix_block": 0}, "--prefix-block must be"),
        ({"encoding": "morse"}, "--encoding"),
        ({"ignore_column": "x"}, "column x: it is missing"),
        ({"output_column": "num_prefill_tokens"}, "two purposes"),
    ],
)
def test_a_bad_option_is_named(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(VIDUR, **options)


def test_another_encoding_is_named_and_a_stray_byte_matters_only_where_it_is_read(read):
    with pytest.raises(ValueError, match="--encoding"):
        read(AZURE, "utf-16")
    assert read(AZURE, "utf-16", encoding="utf-16").requests == CLEAN
    assert read(edit(AZURE, "\n", ",café\n"), "cp1252").requests == CLEAN
    with pytest.raises(ValueError, match="line 2, column ContextTokens"):
        read(edit(AZURE, "1024", "1\u00a0024"), "cp1252")


def test_a_part_of_a_public_trace_does_not_stand_for_it(tmp_path, monkeypatch):
    for name in public_traces.NAMES.values():
        (tmp_path / name).write_text(AZURE)
    monkeypatch.setenv("WARPUP_TRACES", str(tmp_path))
    with pytest.raises(ValueError, match="has 3 requests, and the public trace has 19,366"):
        public_traces.load.__wrapped__("azure")


def test_a_large_file_is_refused(read, monkeypatch):
    monkeypatch.setattr(trace_files, "MAX_BYTES", len(AZURE) - 1)
    with pytest.raises(ValueError, match="over the limit"):
        read(AZURE)


def test_a_block_is_a_hit_only_behind_the_same_prefix(read):
    rows = [(5000, 1100, [2**70, 8, 9]), (5500, 1030, [2**70, 8, 10]), (7000, 1024, [11, 8])]
    keys = ("timestamp", "input_length", "hash_ids")
    lines = [json.dumps(dict(zip(keys, row, strict=True), output_length=1)) for row in rows]
    trace = read("\n".join(lines))
    assert [request.time for request in trace.requests] == [0, 0.5, 2]
    assert trace.ideal_hit_rate() == 1024 / (1100 + 1030 + 1024)
    assert read(AZURE).ideal_hit_rate() is None


def test_a_rate_stretches_times_or_draws_them(read):
    assert [r.time for r in Trace(CLEAN).at_rate(2 / 6.5).requests] == pytest.approx([0, 3, 6.5])
    untimed = read("num_prefill_tokens,num_decode_tokens\n" + "5,6\n" * 4000)
    assert untimed.rate is None
    gaps = np.diff([request.time for request in untimed.at_rate(4).requests])
    assert [gaps.mean(), gaps.std()] == pytest.approx([0.25, 0.25], rel=0.06)
    assert untimed.at_rate(4) == untimed.at_rate(4) != untimed.at_rate(4, seed=1)
    for rate in (0, -1, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="The rate must be"):
            untimed.at_rate(rate)


def test_generated_lengths_have_the_percentiles_asked_for():
    requests = workloads.chat(20_000, prompt=(100, 300), output=(400, 500)).requests
    assert np.percentile([r.prompt for r in requests], [50, 90]) == pytest.approx([100, 300], 0.03)
    assert np.percentile([r.output for r in requests], [50, 90]) == pytest.approx([400, 500], 0.03)
    assert workloads.chat(5) == workloads.chat(5) != workloads.chat(5, seed=1)


@pytest.mark.parametrize(
    ("name", "count", "prompt", "output", "ideal"),
    [
        ("azure_conv.csv", 19_366, 1020, 129, None),
        ("sharegpt_lengths.csv", 30_731, 1730, 415, None),
        ("mooncake_conversation.jsonl", 12_031, 6909, 350, pytest.approx(0.374, abs=0.0005)),
    ],
)
def test_the_public_traces(name, count, prompt, output, ideal):
    if not (path := Path(os.environ.get("WARPUP_TRACES", ""), name)).is_file():
        pytest.skip(f"WARPUP_TRACES names no folder with {name}")
    trace = read_trace(path)
    assert len(trace.requests) == count
    assert np.median([(r.prompt, r.output) for r in trace.requests], 0).tolist() == [prompt, output]
    assert trace.ideal_hit_rate() == ideal
