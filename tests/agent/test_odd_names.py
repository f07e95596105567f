"""Text that UTF-8 or the file system cannot take is recorded or refused, and never crashes."""

import pytest

import sakshi

ODD = ["a\ud83d", "a\udcff", "a\0b"]


@pytest.mark.parametrize("text", ODD, ids=ascii)
def test_any_name_is_recorded_and_replays(text):
    def agent(run, ask=None):
        run.step(text, run.entropy(text, lambda: text))
        return sakshi.HostedModel(run, text, ask, provider=text).chat(text).text

    with sakshi.record(text) as run:
        assert agent(run, lambda messages: "Hello") == "Hello"
    with sakshi.replay(run.id) as again:
        assert agent(again) == "Hello"


@pytest.mark.parametrize("path", ["a\ud83d", "a\0b"], ids=ascii)
def test_a_path_that_no_file_can_have_is_bad_usage(path):
    with sakshi.record("paths") as run:
        uses = [
            lambda: sakshi.record("x", store=path),
            lambda: sakshi.record("x", program=path),
            lambda: sakshi.Broker(run, policy=path),
            lambda: run.export(path),
            lambda: run.disclose(0, path),
            lambda: sakshi.verify(path),
            lambda: sakshi.verify(run.id, program=path),
            lambda: sakshi.replay(path),
        ]
        for use in uses:
            with pytest.raises(sakshi.UsageError, match="null character or a lone surrogate"):
                use()
