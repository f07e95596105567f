"""Writing a stored run in the vitnify receipt format."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from sakshi.adapters.clock import iso, now
from sakshi.adapters.export import Disclosure
from sakshi.adapters.files import write_file
from sakshi.adapters.keys import own_keys, signing_key
from sakshi.adapters.recorder import seal
from sakshi.adapters.vitnify import wire
from sakshi.adapters.vitnify.payloads import payloads
from sakshi.pipeline.answers import signers_of
from sakshi.pipeline.errors import EvidenceError, UsageError
from sakshi.pipeline.examine import Intact
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.protocol import Store


def export(store: Store, intact: Intact, path: Path, disclose: Disclosure) -> None:
    """Write a run that `read_own` verified. The format has no words for the two kinds refused."""
    name, instead = f"Run {intact.life.id.hex()[:12]}", "Export it without --format."
    if not intact.run.closed:
        raise UsageError(f"{name} is unfinished, which this format cannot say. {instead}")
    if strangers := [key for key in signers_of(intact) if key not in own_keys()]:
        raise UsageError(
            f"{name} rests on the word of {strangers[0].hex()} too, but this format names only "
            f"one signer. {instead}"
        )
    try:
        write_file(path, _chunks(store, intact, disclose))
    except (Violation, KeyError):
        raise EvidenceError(f"{name} changed while it was being read. Try again.") from None


def _chunks(store: Store, intact: Intact, disclose: Disclosure) -> Iterator[bytes]:
    """The log comes first, so that it streams."""
    run, life, key = intact.run, intact.life, signing_key()
    hashes: list[str] = []
    capabilities = set(run.gates.grants)
    for kind, payload in payloads(run, store.entries(life.id, 0, run.chain.size), disclose):
        if kind == "tool_call" and payload["decision"] == "observed":
            capabilities.add(payload["tool"])  # the format lets no other tool have run
        previous = hashes[-1] if hashes else wire.GENESIS
        line = wire.canonical(wire.Logged(len(hashes), kind, payload, previous))
        yield (b",\n" if hashes else b'{"log":[\n') + line
        hashes.append(wire.hash_of(line))
    program = life.opened.program
    unsigned = wire.Certificate(
        v=wire.V2,
        program_hash=wire.PROGRAM_PREFIX + program.hex() if program else "unbound",
        capabilities=sorted(capabilities),
        event_root=wire.root_of(hashes),
        n_events=len(hashes),
        head_hash=hashes[-1],
        issued_at=iso(now()),
        nonce=os.urandom(16).hex(),
        run_id=life.id.hex(),
        sig_alg=wire.ED25519,
        pubkey=bytes(key.verify_key).hex(),
    )
    digest = wire.signed_digest(unsigned)
    seal(store, key, run, [("vitnify-certificate", digest)])  # the ledger has it before anyone else
    certificate = replace(unsigned, sig=key.sign(digest).signature.hex())
    yield b'\n],"certificate":%s}\n' % wire.canonical(certificate)
