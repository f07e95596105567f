"""`sakshi key`."""

import click

from sakshi.adapters.cli.output import note, say


@click.group()
def key() -> None:
    """Show or make signing keys."""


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
