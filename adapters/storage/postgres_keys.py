"""The keys of a run's content in PostgreSQL: one, or more while an erasure replaces it."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from sakshi.adapters.storage.database import Connection
from sakshi.adapters.storage.encryption import NO_KEY, SECRET_SIZE, Cipher, Key
from sakshi.adapters.storage.postgres_schema import KEY_TABLES, key_table
from sakshi.pipeline.store.names import is_run

_ID_SIZE = 8
_ALL = "(SELECT string_agg(int8send(id) || secret, '') FROM {} WHERE run = {})"
_NONE = "NULL::bytea"
_REPLACE = """
WITH changed AS (
    UPDATE sakshi.runs SET key = %(id)s::bigint WHERE number = %(number)s AND key = %(old)s::bigint
    RETURNING number
) INSERT INTO {} SELECT number, %(id)s::bigint, %(secret)b FROM changed
"""


def keys_sql(run: bytes, number: str) -> str:
    """An expression for all the keys of the run, whose number is this expression."""
    return _ALL.format(key_table(run), number) if is_run(run) else _NONE


def keys_sql_by_name(runs: Iterable[bytes], name: str, number: str) -> str:
    """Likewise for whichever of these runs has the id that is this expression."""
    tables = sorted({key_table(run) for run in runs if is_run(run)})
    cases = [f"WHEN {KEY_TABLES.index(t)} THEN {_ALL.format(t, number)}" for t in tables]
    index = f"mod(get_byte({name}, 0), {len(KEY_TABLES)})"
    return f"CASE {index} {' '.join(cases)} END" if cases else _NONE


def keys_in(packed: bytes | None) -> Iterator[Key]:
    """What `keys_sql` gave."""
    packed, step = packed or b"", _ID_SIZE + SECRET_SIZE
    for at in range(0, len(packed) - step + 1, step):
        id_ = int.from_bytes(packed[at : at + _ID_SIZE], signed=True)
        yield Key(id_, packed[at + _ID_SIZE : at + step])


@lru_cache(maxsize=1)  # every row of a page comes with the same keys
def _ciphers(packed: bytes | None) -> dict[int, Cipher]:
    return {key.id: Cipher(key.secret) for key in keys_in(packed)}


def decrypted(stored: bytes, key: int, packed: bytes | None) -> bytes | None:
    """A row of the vault, given its run's keys. None if it is damaged, or its key is lost."""
    if key == NO_KEY.id:
        return stored
    cipher = _ciphers(packed).get(key)
    return cipher.decrypt(stored) if cipher else None


def current_key(db: Connection, run: bytes) -> Key:
    """What to write with. A run that has none, or has lost it, gets one."""
    while is_run(run) and (found := _read(db, run)):
        number, current, keys = found
        if key := next((key for key in keys if key.id == current), None):
            return key
        _replace(db, run, number, current)
    return NO_KEY


def replace_key(db: Connection, run: bytes) -> tuple[int, Key, list[Key]] | None:
    """The run's number, its new key, and the keys that nothing is written with from now on."""
    while found := _read(db, run):
        number, current, older = found
        if key := _replace(db, run, number, current):
            return number, key, older
    return None


def _read(db: Connection, run: bytes) -> tuple[int, int, list[Key]] | None:
    query = f"SELECT number, key, {keys_sql(run, 'number')} FROM sakshi.runs WHERE id = %b"
    for number, current, packed in db.execute(query, [run]):
        return number, current, list(keys_in(packed))
    return None


def _replace(db: Connection, run: bytes, number: int, old: int) -> Key | None:
    """None if another process did so first."""
    key = Key.new()
    values = key._asdict() | {"number": number, "old": old}
    return key if db.execute(_REPLACE.format(key_table(run)), values).rowcount else None
