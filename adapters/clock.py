"""Times, as microseconds since 1970. They label events, and never order them."""

import time
from datetime import datetime, timedelta

_EPOCH = datetime(1970, 1, 1)


def now() -> int:
    microseconds = time.time_ns() // 1000
    return microseconds if microseconds > 0 else 0


def iso(microseconds: int) -> str:
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat(timespec="seconds") + "Z"
