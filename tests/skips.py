"""`pytest --no-skips` fails each test that would be skipped, so that CI cannot lose a check."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail in place of every skip")


def _fail_if_skipped(report, config):
    if config.getoption("no_skips") and report.skipped and not hasattr(report, "wasxfail"):
        file, line, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"{file}:{line}: {reason} (--no-skips)"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)
