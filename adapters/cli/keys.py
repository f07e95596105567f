"""`sakshi key`."""

from contextlib import closing

import click

from sakshi.adapters.cli.output import note, say
from sakshi.pipeline.errors import UsageError


@click.group()
def key() -> None:
    """Show, make, rotate, trust and revoke keys."""


@key.command()
def show() -> None:
    """Print the public key that signs here, for others to pass to --trust."""
    from sakshi.adapters.keys import signing_key

    say(bytes(signing_key().verify_key).hex())


@key.command()
def new() -> None:
    """Print a new private key, for SAKSHI_SIGNING_KEY in CI. Nothing is stored or replaced."""
    from nacl.signing import SigningKey

    from sakshi.adapters.keys import KEY_VARIABLE, private_text

    made = SigningKey.generate()
    say(private_text(made))
    note(f"Keep that secret, as {KEY_VARIABLE}. Its public key is {bytes(made.verify_key).hex()}")


@key.command()
def rotate() -> None:
    """Replace this home's key, and print the new public key. What the old one signed stays good."""
    from sakshi.adapters import keys, ledger
    from sakshi.adapters.home import open_store
    from sakshi.pipeline.events import LedgerRotated

    with closing(open_store()) as store:
        ledger.store_id(store, keys.signing_key())  # a store that cannot be written stops us here
        retired, successor = keys.rotate()
        ledger.note(store, successor, LedgerRotated(retired, bytes(successor.verify_key)))
    say(bytes(successor.verify_key).hex())
    note(f"Retired {retired.hex()}. If it was stolen, `sakshi key revoke` it too.")


@key.command()
@click.argument("public", metavar="KEY")
@click.argument("name", nargs=-1)
def trust(public: str, name: tuple[str, ...]) -> None:
    """Trust someone's public key in this home, under a name."""
    from sakshi.adapters.keys import add_to_home_trust, home_trust
    from sakshi.adapters.trust_file import key_name, public_key
    from sakshi.pipeline.trust import trusting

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
    help="Keep what a trusted timestamp shows was signed before this. [default: keep nothing]",
)
def revoke(public: str, since: str | None) -> None:
    """Stop accepting a key in this home, even where --trust names it."""
    from sakshi.adapters.keys import add_to_home_trust, current_keys
    from sakshi.adapters.trust_file import lines_of, moment, public_key
    from sakshi.pipeline.trust import Trust

    given = public_key(public)
    if given in current_keys():
        raise UsageError("That key still signs here. Replace it first: `sakshi key rotate`.")
    revocation = Trust(revoked={given: 0 if since is None else moment(since)})
    add_to_home_trust(revocation)
    say(*lines_of(revocation))
    note("Others learn of it only from you: send them that line for their trust files.")


@key.command("list")
def list_() -> None:
    """Print the keys that this home trusts and has revoked, as a trust file."""
    from sakshi.adapters.keys import home_trust
    from sakshi.adapters.trust_file import lines_of

    say(*lines_of(home_trust()))
