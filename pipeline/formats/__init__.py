"""Others' formats, as bytes to values."""
