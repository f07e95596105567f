"""What a program inherits from the server that stands in front of it."""

import os
from collections.abc import Collection, Mapping

from sakshi.adapters.keys.keyring import APPROVER_VARIABLE, KEY_VARIABLE
from sakshi.adapters.storage.location import store_url


def inherited_environment(ours: Mapping[str, str], secret: Collection[str] = ()) -> dict[str, str]:
    """Without `secret`, and what would let it approve its own calls or change its own record."""
    withheld = {KEY_VARIABLE, APPROVER_VARIABLE, *["SAKSHI_STORE"] * bool(store_url()), *secret}
    if os.name == "nt":
        withheld = set(map(str.upper, withheld))  # as os.environ has them there
    return {name: value for name, value in ours.items() if name not in withheld}
