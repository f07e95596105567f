"""Whom a verifier trusts, what others add to a seal, and what it may require."""

from nacl.signing import SigningKey

from sakshi.adapters.rfc3161 import parse, request
from sakshi.pipeline.events import RunAdopted, RunClosed
from sakshi.pipeline.store.endorsement import COUNTERSIGNATURE, TIMESTAMP, countersign, subject
from tests.make_golden.author import START, Author
from tests.make_golden.shelf import GOLDEN, ROOTED, expect, keep
from tests.support.authority import Authority


def hex_of(key):
    return bytes(key.verify_key).hex()


def keys(second):
    stranger = SigningKey.generate()
    run = Author("agent", stranger)
    keep("bad/signed-by-a-stranger", run.then(RunClosed()).receipt(), 1, integrity_ok=True)
    expect("bad/signed-by-a-stranger", 3, trust=(), authority_ok=None)
    expect("bad/signed-by-a-stranger", 0, options=["--integrity-only"], trust=())
    expect("bad/signed-by-a-stranger", 1, options=["--integrity-only"])
    unknown = run.then().add_raw("agent.stepped/2", ())
    keep("bad/unknown-event-by-a-stranger", unknown.receipt(), 1, 7, integrity_ok=None)
    data = run.then(RunClosed()).receipt([("x", b"")])
    keep("bad/unknown-endorsement-by-a-stranger", data, 1, authority_ok=False)
    run.add(RunAdopted(run.seal()))
    run.key = second
    keep("bad/adopted-from-a-stranger", run.then(RunClosed()).receipt(), 1, authority_ok=False)

    for name, since in {
        "always": "",
        "since-2020": " since 2020-01-01",
        "since-2200": " since 2200-01-01",
    }.items():
        (GOLDEN / f"revoked-{name}.txt").write_text(f"revoked {hex_of(second)}{since}\n")
    expect("good/scan-resumed-by-another-signer", 1, options=["--trust", "revoked-always.txt"])
    stamped = "good/scan-timestamped-and-countersigned"
    expect(
        stamped, 1, options=["--trust", "revoked-always.txt", "--countersigned-by", hex_of(second)]
    )
    expect(stamped, 1, options=["--countersigned-by", hex_of(stranger)], countersigned_ok=False)
    expect(stamped, 0, existed_by=None)


def endorsements(authority, second):
    authority.issue("middle", "root", by="root", key="rsa:2048")
    authority.issue("rsa", "signer", by="middle", key="rsa:2048")
    authority.issue("server", "server", by="root")
    authority.issue("lax", "lax", by="root")
    authority.issue("leaf", "leaf", by="root")
    authority.issue("under-a-leaf", "signer", by="leaf")
    run = Author("agent", second).then(RunClosed())
    seal, witness = run.seal(), SigningKey.generate()
    query, wanted = request(subject(seal), 1), ["--countersigned-by", hex_of(witness)]
    own, foreign = authority.reply(query), Authority("foreign").reply(query)
    info = parse(own, subject(seal)).info

    def stamped(*replies):
        return run.receipt([(TIMESTAMP, reply) for reply in replies])

    def signed(decisions=0, key=witness):
        return COUNTERSIGNATURE, countersign(seal, decisions, 0, START, key)

    chained = authority.signed_by("rsa", info, "-certfile middle.pem")
    keep("good/timestamped-through-a-chain", stamped(foreign, chained), 0, options=ROOTED)
    late, early = (["--trust", f"revoked-since-{year}.txt"] for year in (2200, 2020))
    expect("good/timestamped-through-a-chain", 0, options=[*ROOTED, *late])
    expect("good/timestamped-through-a-chain", 1, options=[*ROOTED, *early], authority_ok=False)
    expect("good/timestamped-through-a-chain", 1, options=late, authority_ok=False)
    for name, reply in {
        "timestamp-by-another-authority": foreign,
        "timestamp-by-a-server": authority.signed_by("server", info),
        "timestamp-by-a-lax-certificate": authority.signed_by("lax", info),
        "timestamp-under-no-ca": authority.signed_by("under-a-leaf", info, "-certfile leaf.pem"),
        "timestamp-with-a-changed-signature": own[:-1] + bytes([own[-1] ^ 1]),
    }.items():
        keep(f"bad/{name}", stamped(reply), 1, 25, ROOTED)
    expect("bad/timestamp-by-another-authority", 0)
    data = run.receipt([(TIMESTAMP, b"none"), signed()])
    keep("bad/timestamp-that-is-none", data, 1, 25, wanted, countersigned_ok=None)
    keep("good/countersigned-by-a-stranger", run.receipt([signed()]), 0, options=wanted)
    expect("good/countersigned-by-a-stranger", 3, options=ROOTED, timestamp_ok=None)
    expect("good/timestamped-through-a-chain", 3, options=wanted, countersigned_ok=None)
    keep("bad/countersigned-by-its-signer", run.receipt([signed(key=second)]), 1, 26)
    data = run.receipt([(TIMESTAMP, own), signed(decisions=1)])
    keep("bad/countersignature-of-other-work", data, 1, 26, ROOTED, timestamp_ok=None)
    keep("bad/unknown-endorsement", run.receipt([("x", b"")] * 64), 3, integrity_ok=True)


def requirements():
    for name, required, exits in [
        ("scan-that-passes", "passed,derived", 0),
        ("scan-that-fails", "passed", 1),
        ("scan-of-canned-text", "passed", 3),
        ("scan-that-passes", "contained", 3),
        ("scan-disclosing-nothing", "derived", 3),
        ("agent-contained", "contained,derived", 0),
        ("agent-only-watched", "contained", 1),
    ]:
        expect(f"good/{name}", exits, options=["--require", required])


def make(authority, second):
    keys(second)
    endorsements(authority, second)
    requirements()
