"""`sakshi key`."""

from contextlib import closing

import click

from sakshi.adapters.cli import output
from sakshi.adapters.cli.output import result
from sakshi.adapters.system.terminal import note, say
from sakshi.pipeline.errors import UsageError


@click.group()
def key() -> None:
    """Show, make, rotate, trust and revoke keys."""


@key.command()
@click.option("--pem", is_flag=True, help="Print it as a PEM file, for cosign.")
@output.as_json
def show(pem: bool, as_json: bool) -> None:
    """Print the public key that signs here, for others to pass to --trust."""
    from sakshi.adapters.keys.keyring import signing_key
    from sakshi.pipeline.formats.in_toto import public_key_pem

    key = bytes(signing_key().verify_key)
    public = public_key_pem(key) if pem else key.hex()
    result(as_json, {"public_key": public}, *public.splitlines())


@key.command()
@output.as_json
def new(as_json: bool) -> None:
    """Print a new private key, for SAKSHI_SIGNING_KEY in CI. Nothing is stored or replaced."""
    from nacl.signing import SigningKey

    from sakshi.adapters.keys.keyring import KEY_VARIABLE, private_text

    made = SigningKey.generate()
    private, public = private_text(made), bytes(made.verify_key).hex()
    result(as_json, {"private_key": private, "public_key": public}, private)
    note(f"Keep this private key secret, and set it as {KEY_VARIABLE}. Its public key is {public}")


@key.command()
@output.as_json
def rotate(as_json: bool) -> None:
    """Replace this home's key, and print the new public key. Old signatures stay valid."""
    from sakshi.adapters.keys import keyring
    from sakshi.adapters.log import ledger
    from sakshi.adapters.storage.location import open_store
    from sakshi.pipeline.events.ledger import LedgerRotated

    with closing(open_store()) as store:
        ledger.store_id(store, keyring.signing_key())  # fails early on a read-only store
        retired, successor = keyring.rotate()
        ledger.note(store, successor, LedgerRotated(retired, bytes(successor.verify_key)))
    public = bytes(successor.verify_key).hex()
    result(as_json, {"public_key": public, "retired": retired.hex()}, public)
    note(f"Retired {retired.hex()}. If it was stolen, `sakshi key revoke` it too.")


@key.command()
@click.argument("public", metavar="KEY")
@click.argument("name", nargs=-1)
def trust(public: str, name: tuple[str, ...]) -> None:
    """Trust someone's public key in this home, under a name."""
    from sakshi.adapters.keys.keyring import add_to_home_trust, home_trust
    from sakshi.adapters.keys.trust_file import key_name, public_key
    from sakshi.pipeline.verify.trust import trusting

    given = public_key(public)
    if given in home_trust().revoked:
        raise UsageError("That key is revoked. To undo that, edit trust.txt in the home.")
    add_to_home_trust(trusting([given], key_name(" ".join(name))))
    note(f"Trusted {given.hex()}.")


@key.command()
@click.argument("public", metavar="KEY")
@click.option(
    "--since",
    metavar="TIME",
    help="Still accept evidence with a trusted timestamp before this time. [default: accept none]",
)
def revoke(public: str, since: str | None) -> None:
    """Stop accepting a key in this home, even where --trust names it."""
    from sakshi.adapters.keys.keyring import add_to_home_trust, current_keys
    from sakshi.adapters.keys.trust_file import lines_of, moment, public_key
    from sakshi.pipeline.verify.trust import Trust

    given = public_key(public)
    if given in current_keys():
        raise UsageError(
            "That key is this home's signing key. Replace it first: `sakshi key rotate`."
        )
    revocation = Trust(revoked={given: 0 if since is None else moment(since)})
    add_to_home_trust(revocation)
    say(*lines_of(revocation))
    note("The revocation applies only here. Send that line to others, for their trust files.")


@key.command("list")
@output.as_json
def list_(as_json: bool) -> None:
    """Print the keys that this home trusts and has revoked, as a trust file."""
    from sakshi.adapters.keys.keyring import home_trust
    from sakshi.adapters.keys.trust_file import lines_of

    known = home_trust()
    listed = [
        {
            "public_key": public.hex(),
            "name": known.names.get(public) or None,
            "trusted": known.accepts(public),
            "revoked_since": known.revoked.get(public),
        }
        for public in {**known.names, **known.revoked}
    ]
    result(as_json, listed, *lines_of(known))
