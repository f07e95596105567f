"""Where the `sakshi` program starts. A hook call is answered before any other command loads."""

import sys


def main() -> None:
    if sys.argv[1:2] != ["hook"] or {"-h", "--help"} & {*sys.argv}:
        from sakshi.adapters.cli.main import main as run_command

        return run_command()
    try:
        code = _hook()
    except BaseException as error:
        # Python would exit 1, and the host would then run the call. Every host stops at 2.
        code = 2
        print(f"sakshi's hook failed, so it allows nothing: {error!a}", file=sys.stderr)
    sys.exit(code)


def _hook() -> int:
    try:
        from sakshi.adapters.hook.client import run
    except ModuleNotFoundError:
        from sakshi.adapters.system.install import require_whole

        require_whole("`sakshi hook`")
        raise
    return run(sys.argv[2:])
