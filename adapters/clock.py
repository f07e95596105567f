"""Times, as microseconds since 1970. They label events, and never order them."""

import time
from datetime import UTC, datetime, timedelta


def now() -> int:
    return max(time.time_ns() // 1000, 0)


def iso(microseconds: int) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
