"""Measures of work that do not depend on how busy the machine is."""

import sys


def lines_run(call):
    """How many lines of Python this thread runs in the call."""

    def count(_frame, event, _argument):
        nonlocal lines
        lines += event == "line"
        return count

    lines, before = 0, sys.gettrace()
    sys.settrace(count)
    try:
        call()
    finally:
        sys.settrace(before)
    return lines
