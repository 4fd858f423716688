"""A pytest plugin that reports in TAP, which is what `npm test` counts. Use it with `-p no:terminal`."""

import itertools
import json

_numbers = itertools.count(1)


def _point(report):
    name = " ".join(report.nodeid.rpartition(".py::")[2].replace("#", "").split())
    print(f"{'not ok' if report.failed else 'ok'} {next(_numbers)} - {name}", end="")
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
        print(f" # SKIP {' '.join(reason.split())}", end="")
    if report.failed:
        text = "\n".join([report.longreprtext, *(f"{title}:\n{body}" for title, body in report.sections)])
        print(f"\n  ---\n  message: {json.dumps(text)}\n  ...", end="")
    print(flush=True)


def pytest_collectreport(report):
    if not report.passed:
        _point(report)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        _point(report)


def pytest_sessionfinish():
    print(f"1..{next(_numbers) - 1}", flush=True)
