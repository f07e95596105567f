"""What an auditor is handed: bundles, checkpoints, challenges, saved audits and endorsements."""

import base64
import os
import shutil
from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch
from zipfile import ZipFile

import msgpack
import msgspec
from blake3 import blake3
from nacl.signing import SigningKey

import sakshi as library
from fuzz.commands import ROOT, invoke, sakshi, saved
from fuzz.evidence import KEY, chained, sealed, unchained
from sakshi.adapters.keys.keyring import KEY_VARIABLE, private_text, signing_key
from sakshi.adapters.receipts.challenges import read_challenge
from sakshi.adapters.receipts.timestamps import query_for
from sakshi.adapters.receipts.verification_policy import read_checkpoints
from sakshi.adapters.receipts.verify import verify
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats import rfc3161
from sakshi.pipeline.store import endorsement
from sakshi.pipeline.store.bundle import LEDGER_FILE
from sakshi.pipeline.store.challenge import PREFIX as CHALLENGE_PREFIX
from sakshi.pipeline.store.challenge import challenge_id
from sakshi.pipeline.store.checkpoint import PREFIX
from sakshi.pipeline.store.codec import encode
from sakshi.pipeline.store.receipt import read_receipt, write_receipt
from sakshi.pipeline.store.saved_audit import MAGIC
from sakshi.pipeline.store.seal import open_signed, signature_of
from tests.support.authority import Authority

SECOND_PARTY = SigningKey(b"2" * 32)
_CHALLENGES, _SAVED = ROOT / "golden/challenge-1", ROOT / "golden/audit-1"
_TRUST = bytes(KEY.verify_key).hex()
_decode_endorsements = msgspec.msgpack.Decoder(list[tuple[str, bytes]]).decode


class _Made(NamedTuple):
    bundle: bytes
    files: dict[str, bytes]
    receipt: bytes
    checkpoint: bytes


@cache
def _made() -> _Made:
    with TemporaryDirectory() as home:
        settings = {"SAKSHI_HOME": home, KEY_VARIABLE: private_text(KEY)}
        with patch.dict(os.environ, settings):
            for name in ("first", "second"):
                with library.record(name) as run:
                    library.Broker(run, allow=["read"], tools={"read": str}).call("read")
            line = invoke("checkpoint").stdout_bytes
            sakshi("bundle", "-o", path := Path(home, "bundle.zip"))
        files = _files_in(data := path.read_bytes())
    receipt = next(content for name, content in files.items() if name.startswith("receipts/"))
    return _Made(data, files, receipt, line)


def _files_in(data: bytes) -> dict[str, bytes]:
    with ZipFile(BytesIO(data)) as archive:
        listed = (member for member in archive.infolist() if member.file_size)
        return {member.filename: archive.read(member) for member in listed}


def _zipped(files: dict[str, bytes]) -> Path:
    with ZipFile("bundle.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return Path("bundle.zip")


def bundles() -> list[bytes]:
    return [_made().bundle]


def bundle(data: bytes) -> bool:
    """Whatever verifies holds exactly the files that its ledger's seal lists."""
    if not verify(saved("bundle.zip", data), trust=_TRUST) or not data.startswith(b"PK"):
        return False
    files = _files_in(data)
    seal = open_signed(read_receipt(BytesIO(files.pop(LEDGER_FILE)))[0])
    found = {name: blake3(content).digest() for name, content in files.items()}
    assert found == dict(seal.attachments), "damage passed as valid"
    return True


def ledgers() -> list[bytes]:
    return [unchained(_made().files[LEDGER_FILE])]


def ledger(data: bytes) -> bool:
    """The signer rewrites a bundle's ledger, and the auditor holds it to an earlier checkpoint."""
    if (made := chained(data)) is None:
        return False
    (entries, run), files = made, dict(_made().files)
    honest = [entry.record for entry in read_receipt(BytesIO(files.pop(LEDGER_FILE)))[1]]
    listed = tuple((name, blake3(content).digest()) for name, content in files.items())
    path = _zipped(files | {LEDGER_FILE: b"".join(write_receipt(sealed(run, listed), entries))})
    [(_, kept)] = read_checkpoints([line := _made().checkpoint.decode()])
    if sakshi("verify", path, "--trust", _TRUST, "--checkpoint", line) == 0:
        records = [entry.record for entry in entries]
        assert records[: kept.size] == honest[: kept.size], "a rewritten ledger passed"
    return sakshi("verify", path, "--trust", _TRUST) == 0


def checkpoints() -> list[bytes]:
    line = _made().checkpoint
    return [base64.b64decode(line.removeprefix(PREFIX.encode())), b"# Monday\n" + line * 2]


def checkpoint(data: bytes) -> bool:
    """The input is tried as the text, and as what the text encodes."""
    accepted = False
    for text in (data, PREFIX.encode() + base64.b64encode(data)):
        with suppress(UsageError):
            for found, _ in read_checkpoints([str(saved("kept.txt", text))]):
                assert found.signed.signer.hex() == _TRUST, "damage passed as valid"
                accepted = True
    return accepted


def challenges() -> list[bytes]:
    lines = [(_CHALLENGES / name).read_bytes() for name in ("challenge.txt", "any-plan.txt")]
    return [*(encode(read_challenge(line.decode())) for line in lines), b"# Monday\n" + lines[0]]


def challenge(data: bytes) -> bool:
    """The input is tried as the text, and as what the text encodes, with a checksum that fits."""
    checksum = challenge_id(blake3(b"sakshi/challenge/1\0" + data).digest())[:4]
    line, accepted = CHALLENGE_PREFIX.encode() + base64.b64encode(data + checksum), False
    for text in (data, line):
        with suppress(UsageError):
            found = read_challenge(str(path := saved("challenge.txt", text)))
            assert text is data or encode(found) == data, "one challenge has two forms"
            answer = _CHALLENGES / "good/answer.receipt"
            if sakshi("verify", answer, "--integrity-only", "--challenge", path) == 0:
                assert found == read_challenge(str(_CHALLENGES / "challenge.txt")), "a false answer"
            accepted = True
    return accepted


def saved_audits() -> list[bytes]:
    return [(_SAVED / "saved.audit").read_bytes()[len(MAGIC) + 32 + 64 :]]


def saved_audit(data: bytes) -> bool:
    """The input is the statement, which the auditor signs. It never vouches for a store."""
    key = signing_key()
    signed = MAGIC + bytes(key.verify_key) + signature_of("audit", data, key) + data
    store = shutil.copytree(_SAVED / "good/store-with-unread-damage", "store", dirs_exist_ok=True)
    options = "--since", saved("saved.audit", signed), "--integrity-only", "--json"
    with patch.dict(os.environ, SAKSHI_STORE=store):
        done = invoke("audit", *options)
    if done.exit_code == 2:
        return False
    assert not msgspec.json.decode(done.stdout)["integrity_ok"], "damage passed as valid"
    return done.exit_code == 0


@cache
def _endorsed() -> tuple[bytes, list[tuple[str, bytes]]]:
    """An authority's root, and a timestamp under it with a countersignature."""
    signed = read_receipt(BytesIO(_made().receipt))[0]
    with TemporaryDirectory() as folder:
        authority = Authority(folder)
        stamp = authority.reply(query_for(endorsement.subject(signed))[0])
        root = authority.root.read_bytes()
    second = endorsement.countersign(signed, 1, 0, 0, SECOND_PARTY)
    return root, [(endorsement.TIMESTAMP, stamp), (endorsement.COUNTERSIGNATURE, second)]


def endorsements() -> list[bytes]:
    return [msgpack.packb(_endorsed()[1])]


def endorsed(data: bytes) -> bool:
    """Anyone can attach anything. It counts only if the authority and the second party made it."""
    try:
        attached = _decode_endorsements(data)
    except (ValueError, RecursionError):
        return False
    root, ((_, stamp), countersignature) = _endorsed()
    signed, entries = read_receipt(BytesIO(_made().receipt))
    path = saved("endorsed.receipt", b"".join(write_receipt(signed, entries, attached)))
    verify_policy = "--timestamp-root", saved("root.pem", root), "--trust", _TRUST
    if sakshi(
        "verify", path, *verify_policy, "--countersigned-by", SECOND_PARTY.verify_key.encode().hex()
    ):
        return False
    said = rfc3161.parse(stamp, endorsement.subject(signed)).info
    assert any(said in content for _, content in attached), "a changed timestamp passed"
    assert any(countersignature[1][-64:] in content for _, content in attached)
    return True
