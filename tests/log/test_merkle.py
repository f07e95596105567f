import json
from base64 import b64decode
from hashlib import sha256

import pytest
from blake3 import blake3

from sakshi.pipeline.store import merkle
from tests.support.cli import ROOT

VECTORS = ROOT.parent / "shared" / "vectors" / "rfc6962"
LEAVES = [merkle.leaf_hash(bytes([n])) for n in range(34)]


def tree(leaves):
    """RFC 9162's recursive definition, as the oracle."""
    if len(leaves) == 1:
        return leaves[0]
    split = max(2**k for k in range(8) if 2**k < len(leaves))
    return blake3(b"\x01" + tree(leaves[:split]) + tree(leaves[split:])).digest()


def subtree(level, index):
    return tree(LEAVES[index << level : (index + 1) << level])


def corruptions(proof):
    for at, node in enumerate(proof):
        yield [*proof[:at], bytes([node[0] ^ 1]) + node[1:], *proof[at + 1 :]]
        yield [*proof[:at], *proof[at + 1 :]]
    yield [*proof, bytes(32)]


def test_appending_gives_the_root_of_the_definition():
    peaks = ()
    for size, leaf in enumerate(LEAVES):
        peaks = merkle.append(peaks, size, leaf)
        assert merkle.root(peaks) == tree(LEAVES[: size + 1])


@pytest.mark.parametrize("size", range(1, 34))
def test_every_leaf_is_proved_and_no_corrupted_proof_holds(size):
    root = tree(LEAVES[:size])
    for index, leaf in enumerate(LEAVES[:size]):
        proof = merkle.prove_inclusion(index, size, subtree)
        assert merkle.check_inclusion(leaf, index, size, proof, root)
        assert not merkle.check_inclusion(leaf, index ^ 1, size, proof, root)
        assert not any(
            merkle.check_inclusion(leaf, index, size, p, root) for p in corruptions(proof)
        )


@pytest.mark.skipif(not VECTORS.parents[1].exists(), reason="the public vectors are not here")
def test_the_public_rfc_6962_vectors():
    paths = sorted((VECTORS / "inclusion").rglob("*.json"))
    assert len(paths) > 90
    for path in paths:
        case = json.loads(path.read_text())
        hashes = {key: b64decode(case[key] or "") for key in case if "oot" in key or "Hash" in key}
        proof = [b64decode(node or "") for node in case["proof"] or []]
        place = case["leafIdx"], case["treeSize"]
        held = merkle.check_inclusion(hashes["leafHash"], *place, proof, hashes["root"], sha256)
        assert held != case["wantErr"], path
