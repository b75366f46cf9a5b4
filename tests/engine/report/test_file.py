"""The report on a file agrees with its plain means."""

from types import SimpleNamespace

from banditd.offline import report
from banditd.records.logged import LoggedOutcome
from banditd.records.report import Question


def test_rows_before_a_feature_that_the_sample_missed_count_as_missing_it(monkeypatch):
    monkeypatch.setattr(report, "_SAMPLE", 2)
    contexts = [{"coupon": "spring"} if line == 150 else {} for line in range(200)]
    outcomes = [LoggedOutcome(format=1, context=each, arms=["a", "b"], arm="a", reward=1) for each in contexts]
    log = SimpleNamespace(rows=lambda: ((line, each, None) for line, each in enumerate(outcomes)))
    segments = report.report_on(log, Question(by="coupon"))["segments"]
    assert {each["segment"]: each["outcomes"] for each in segments} == {"spring": 1, "(missing)": 199}
