"""Makes golden/ afresh: `python -m tests.make_golden`. After a release, only add to it."""

import os
import shutil
import tempfile
from contextlib import chdir

from nacl.signing import SigningKey

from sakshi.adapters.trust_file import PRIVATE_PREFIX
from tests.make_golden import audits, framing, grading, policies, recorded, scans, sessions, signers
from tests.make_golden.shelf import GOLDEN, write_expected
from tests.support.authority import Authority
from tests.support.cli import public_key

for name in ("good", "bad", "store"):
    shutil.rmtree(GOLDEN / name, ignore_errors=True)
    (GOLDEN / name).mkdir()
with tempfile.TemporaryDirectory() as folder, chdir(folder), Authority("tsa") as authority:
    shutil.copy(authority.root, GOLDEN / "authority.pem")
    os.environ.update(SAKSHI_HOME=f"{folder}/first", SAKSHI_STORE="", SAKSHI_SIGNING_KEY="")
    second = SigningKey.generate()
    (GOLDEN / "signers.txt").write_text(
        f"{public_key()} The first signer\n{signers.hex_of(second)} The second\n"
    )
    recorded.make(authority, PRIVATE_PREFIX + bytes(second).hex())
    for part in framing, policies, grading, scans, sessions, audits:
        part.make()
    signers.make(authority, second)
write_expected()
