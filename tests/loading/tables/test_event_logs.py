"""Parsing event logs in varied layouts, separators and timestamp formats."""

import io
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sips_up import InputError, LimitError, Source, load_task
from sips_up.loading import limits
from sips_up.loading.tables.event_logs import EventLog

DOMAIN = """(define (domain rooms) (:types room)
  (:predicates (at ?r - room) (clean ?r - room) (rested))
  (:action go :parameters (?from ?to - room) :precondition (at ?from)
    :effect (and (not (at ?from)) (at ?to)))
  (:action sweep-up :parameters (?room - room) :precondition (at ?room) :effect (clean ?room))
  (:action rest :effect (rested)))"""
PROBLEM = """(define (problem p) (:domain rooms) (:objects hall den back-room - room)
  (:init (at hall)) (:goal (rested)))"""
EXPECTED_CASES = {"a": ["(go hall den)", "(sweep-up den)"], "b": ["(rest)", "(go hall back-room)"]}


@pytest.fixture(scope="module")
def task():
    return load_task(Source(DOMAIN), Source(PROBLEM), ["(clean den)", "(at back-room)"])


def read_cases(task, text, **options):
    """Return each case's event texts, or its error message, for the log `text` with rows separated by " / "."""
    log = EventLog(task, Source(text.replace(" / ", "\n"), "log"), options)
    return {
        case.name: str(case.error)
        if case.error
        else [task.language.read_observation(event).text for event in case.events]
        for case in log
    }


def format_timestamped_log(*times):
    """Return a log of `EXPECTED_CASES` with the two `times` for each case's events, and case a's rows reversed."""
    rows = ["a,sweep-up den", "b,go hall back-room", "b,rest", "a,go hall den"]
    rows = [f'{row},"{times[time_index]}"' for row, time_index in zip(rows, (1, 1, 0, 0), strict=True)]
    return "\n".join(["case,action,time", rows[0], rows[2], rows[1], rows[3]])


@pytest.mark.parametrize(
    "text",
    [
        "case,action / a,(go hall den) / b,(rest) / a,(sweep-up den) / b,(go hall back-room)",
        "a,go hall den / b,rest / a,sweep-up den / b,go hall back-room",
        "\ufeffsep=; / Export;May / ; / Case ID;Activity; / a;go(hall, den);\r / b;REST / "
        "Case ID;Activity / a;sweep_up(den) / b;go(hall, back-room) / ; / Total: 4",
        "action,ticket / go(hall, den),a / rest(),b / # checked / sweep-up(den),a / go(hall, back-room),b",
        "trace\tevent\targ2\targ1 / a\tgo\tden\thall / b\trest\tNA\tNA / a\tSweep Up\t\tden / b\tgo\tBack Room\thall",
        "run|op|to|from|room / a|go|den|hall / b|rest / a|sweep-up|||den / b|go|back-room|hall",
        ",session,user,what,source,target / 0,a,ann,go,hall,den / 1,b,bo,rest / "
        "2,a,ann,sweep-up,,den / 3,b,bo,go,hall,back-room",
        "case,action,start,end / a,go,hall,den / b,rest / a,sweep-up,den / b,go,hall,back-room",
        "case,action,args / a,go,\"['hall', 'den']\" / b,rest,[] / a,sweep-up,den / b,go,hall back-room",
        "concept:name,lifecycle:transition,case:concept:name,case:id / go hall den,start,a,1 / "
        "go hall den,complete,a,1 / rest,complete,b,1 / sweep-up den,complete,a,1 / "
        "go hall back-room,complete,b,1",
        "case action / a (go hall den) / b (rest) / a (sweep-up den) / b (go hall back-room)",
        'case,action,note / a,go hall den,"two / lines; x" / b,rest / a,sweep-up den / b,go hall back-room',
        "case,date,time,action / a,2024-01-02,08:00,sweep-up den / a,2024-01-01,09:00,go hall den"
        " / b,2024-01-01,9:00,rest / b,2024-01-01,10:00,go hall back-room",
        "case,Seen,action / a,2024-01-02,sweep-up den / a,2024-01-01,go hall den / "
        "b,2024-01-01,rest / b,2024-01-02,go hall back-room",
        "case,response time,action / a,9,go hall den / a,1,sweep-up den / b,2,rest / b,1,go hall back-room",
        "case,event_ts,action / a,1700000009,sweep-up den / a,1700000001,go hall den / "
        "b,1700000001,rest / b,1700000002,go hall back-room",
        "case,lag time,posts,action / a,9,5550000009,go hall den / a,1,5550000001,sweep-up den / "
        "b,2,5550000002,rest / b,1,5550000001,go hall back-room",
        "case,time,action / a,09:12.3,go hall den / a,09:14.0,sweep-up den / b,00:01.0,rest / "
        "b,00:01.5,go hall back-room",
        # The newest event is first, so ties are in reverse order too.
        "case,time,action / a,2,sweep-up den / b,1,go hall back-room / b,1,rest / a,1,go hall den",
        "case,time,action / a,2,go hall den / a,,sweep-up den / b,,rest / b,1,go hall back-room",
    ],
)
def test_log_layouts_are_parsed(task, text):
    assert read_cases(task, text) == EXPECTED_CASES


@pytest.mark.parametrize(
    "times",
    [
        ("9", "10"),
        ("-2", "-1.5"),
        ("9,5", "10,25"),
        ("999.5", "1,000.5"),
        ("1.7e9", "1700000001"),
        ("9:59", "10:00:01"),
        ("11:00 AM", "1:00 PM"),
        ("59:58.5", "60:00.0"),
        ("12.03.2024 9.40", "12.03.2024 11.05"),
        ("12-MAR-24 11.42.00.500000 AM", "12-MAR-24 01.40.00.000000 PM"),
        ("2024-01-01T10:00:00+02:00", "2024-01-01T09:00:00Z"),
        ("2024-01-01 10:00:00,120", "2024-01-01 10:00:00,9"),
        ("2023/12/31 23:00", "2024-01-01"),
        ("31/01/2024 9:00", "01/02/2024 8:00"),
        ("1/31/24 11:00 PM", "2/1/24 1:00 AM"),
        ("1/2/2024 9:00", "1/2/2024 10:00"),
        ("02.01.2024", "01.02.2024"),
        ("Dec 31, 2023", "1 January 2024 00:01"),
        ("Feb 29 23:00:00", "Mar  1 01:00:00"),
        ("30/Sep/2024:13:55:36 -0700", "01/Oct/2024:01:00:00 +0000"),
        ("Mon Jan 01 2024 10:00:00 GMT+0200", "Mon, 01 Jan 2024 09:00:00 GMT"),
        ("2024-01-01 09:00:00 CET", "2024-01-01 10:00:00 CET"),
    ],
)
def test_events_are_sorted_in_each_timestamp_format(task, times):
    assert read_cases(task, format_timestamped_log(*times)) == EXPECTED_CASES


TIME_FORMATS = ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%b %d %Y %I:%M:%S %p", "%Y/%m/%d %H:%M:%S"]


@given(st.permutations(range(8)), st.sampled_from(TIME_FORMATS), st.integers(1, 10**7), st.booleans())
def test_shuffled_events_are_sorted_by_timestamp(task, order, time_format, interval, has_timezone):
    def format_timestamp(index):
        timestamp = datetime(2020, 2, 28, tzinfo=timezone(timedelta())) + timedelta(seconds=interval * index)
        zone = timezone(timedelta(hours=index - 4))
        return (
            timestamp.astimezone(zone).strftime(f"{time_format} %z")
            if has_timezone
            else timestamp.strftime(time_format)
        )

    text = "\n".join(["case;action;timestamp", *(f"{index % 2};rest;{format_timestamp(index)}" for index in order)])
    events_by_case = {case.name: [order[line - 2] for line in case.lines] for case in EventLog(task, Source(text))}
    assert events_by_case == {"0": [0, 2, 4, 6], "1": [1, 3, 5, 7]}


def test_options_resolve_ambiguous_dates_and_columns(task):
    text = format_timestamped_log("02/01/2024", "01/02/2024")
    assert read_cases(task, text, day_first=True) == EXPECTED_CASES
    assert read_cases(task, text, day_first=False)["a"] == EXPECTED_CASES["a"][::-1]
    assert read_cases(task, text, time="none")["a"] == EXPECTED_CASES["a"][::-1]
    text = "subject,trial,x,y,z / s,1,go,den,hall / t,1,rest"
    cases = read_cases(task, text, case=["Subject", "2"], action="x", arguments=["z", "y"])
    assert cases == {"s/1": ["(go hall den)"], "t/1": ["(rest)"]}


def test_empty_argument_is_unobserved(task, caplog):
    cases = read_cases(task, "case,action,arg1,arg2 / a,go,,den / b,go,hall")
    assert cases == {"a": ["(go ? den)"], "b": ["(go hall ?)"]}
    assert read_cases(task, "case,action / a,sweep-up") == {"a": ["(sweep-up ?)"]}
    assert "no column holds the arguments of 'sweep-up'" in caplog.text


def test_detected_columns_are_logged(task, caplog):
    caplog.set_level("INFO", "sips_up")
    read_cases(task, "Ticket,Seen,What,room / a,2024-01-01,sweep-up,den")
    assert caplog.messages == [
        "log: the case is in 'Ticket', the action in 'What', its arguments in 'room'; events are ordered by 'Seen'"
    ]


def test_argument_column_is_detected_after_many_empty_rows(task):
    assert read_cases(task, "case,action,x / " + "a,rest / " * 600 + "b,sweep-up,den")["b"] == ["(sweep-up den)"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("x,rest,soon", "3: cannot read 'soon' as a time"),
        ("x,rest,2024-13-01", "3: cannot read '2024-13-01' as a time"),
        ("x,rest,1 / x,,2", "4: this event has no action"),
        ("x,rest,2 / x,rest / x,rest,1 / x,rest,3", "4: this event has no time"),
        ("x,rest,2024-01-02 / x,rest,2024-01-01T00:00Z / x,rest,2024-01-03", "a date with a zone"),
        ("x,rest,12:30.5 / x,rest,40:02.0 / x,rest,31:10.1", "which have no hours"),
        ("x,rest,23:58 / x,rest,23:59 / x,rest,00:01", "may run past midnight"),
    ],
)
def test_invalid_row_fails_only_its_case(task, rows, message):
    cases = read_cases(task, f"case,action,time / a,rest,1 / {rows} / ,rest,2")
    assert message in cases.pop("x")
    assert "names no case" in cases.pop("")
    assert cases == {"a": ["(rest)"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row holds a case and an action"),
        ("case,action", "the log has no events"),
        ("x,y / a,fly", "no column holds actions of this domain, such as go, rest"),
        ("action,id,customer / rest,1,a", "1: cannot tell which column of 'id', 'customer' holds"),
        ("action,time / rest,1", "no column holds the case"),
        ("subject,trial,action / s,1,rest / t,1,rest", "3: trial '1' has more than one subject"),
        ('case,action,note / a,rest,"odd / b,rest', "2: a quotation mark here is never closed"),
        (format_timestamped_log("02/01/2024", "01/02/2024"), "2: '01/02/2024' may have the day or the month first"),
        (format_timestamped_log("900", "1,200"), "may be for decimals or thousands"),
        (format_timestamped_log("13/01/2024", "01/14/2024") + "\nc,rest,01/02/2024", "contradicts"),
    ],
)
def test_ambiguous_or_invalid_log_is_rejected(task, text, message):
    with pytest.raises(InputError, match=message):
        read_cases(task, text)


def test_file_encodings_streams_and_event_limit(task, tmp_path, monkeypatch):
    path, text = tmp_path / "log.csv", "case;action\r\nJörg;rest\r\nJürg;rest\r\n"
    path.write_bytes(text.encode("cp1252"))
    assert [case.name for case in EventLog(task, path)] == [r"J\xf6rg", r"J\xfcrg"]
    assert [case.name for case in EventLog(task, io.StringIO(text))] == ["Jörg", "Jürg"]
    path.write_bytes(text.encode("utf-16"))
    with pytest.raises(InputError, match="save it as UTF-8"):
        EventLog(task, path)
    monkeypatch.setattr(limits, "LOG_EVENTS", 1)
    with pytest.raises(LimitError):
        EventLog(task, Source(text))


FUZZ_TOKENS = 'case action time arg1 goal user a go rest den (go hall ) " 1 1,5 1/2/24 9:00 may ; #'


@given(st.lists(st.lists(st.sampled_from([*FUZZ_TOKENS.split(), ""]), max_size=5), max_size=6))
def test_arbitrary_table_is_parsed_or_raises_input_error(task, rows):
    try:
        log = EventLog(task, Source("\n".join(map(",".join, rows))))
    except InputError:
        return
    line_numbers = [line for case in log for line in case.lines]
    assert len(set(line_numbers)) == len(line_numbers) <= len(rows)


def test_names_that_a_spreadsheet_has_rounded_do_not_merge_cases(task):
    cases = read_cases(task, "case;action / 4,50001E+11;rest / 4,50001E+11;rest / 4E11;rest")
    assert cases.pop("4,50001E+11").startswith("log:2: a spreadsheet has rounded")
    assert cases == {"4E11": ["(rest)"]}


@pytest.mark.parametrize("resource_header", ["Resource", "org:resource"])
@pytest.mark.parametrize("case_header", ["case", "session"])
def test_a_cases_person_is_its_first_resource(task, case_header, resource_header):
    text = f"{case_header},action,{resource_header},goal\na,rest,ann,Tidy\na,rest,bo,TIDY\nb,rest,bo,"
    persons_and_goals = [(case.person, case.goal) for case in EventLog(task, Source(text))]
    assert persons_and_goals == [("ann", "Tidy"), ("bo", "")]


def test_excel_workbook_is_rejected_by_extension(task):
    with pytest.raises(InputError, match="export it as CSV"):
        EventLog(task, "Log.XLSX")
