"""`sakshi challenge`."""

import click

from sakshi.adapters.cli import completion, output
from sakshi.adapters.cli.output import result
from sakshi.adapters.system.terminal import note
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.text.phrases import counted


@click.command()
@click.argument("receipt", required=False, shell_complete=completion.runs_or_files)
@click.option(
    "--any-plan", is_flag=True, help="Fix only the seed, and let the signer plan the scan."
)
@output.as_json
def challenge(receipt: str | None, any_plan: bool, as_json: bool) -> None:
    """Print a challenge: a demand to run the scan in RECEIPT once more, with a seed of yours.

    The signer passes it to `scan --challenge`, and you pass it to `verify --challenge`.
    """
    from sakshi.adapters.cli.verdict_text import subject_lines
    from sakshi.adapters.log.sources import locate, read_intact
    from sakshi.adapters.receipts.challenges import new_challenge, terms_to_repeat
    from sakshi.pipeline.store.challenge import write_challenge
    from sakshi.pipeline.verify.run import facts_of

    if any_plan == (receipt is not None):
        raise UsageError(
            "Name the receipt of a scan to repeat, or else pass --any-plan to fix only the seed."
        )
    terms = None
    if receipt is not None:
        with locate(receipt) as source:
            intact = read_intact(source, receipt)
        terms = terms_to_repeat(intact.run.scan, receipt)
        note("The challenge fixes the plan of this scan:")
        for fact in subject_lines(facts_of(intact)):
            note(f"  {fact}")
        note(f"  An answer must seek {counted(terms.secrets, 'test secret')}.")
    made = new_challenge(terms)
    line = write_challenge(made)
    result(as_json, {"challenge": line, "id": made.id.hex()}, line)
    note(
        f"Send challenge {made.id.hex()[:12]} to the signer, for `sakshi scan --challenge`. Keep "
        "your own copy, for `sakshi verify --challenge`."
    )
