"""One recorded call to a local model."""

from collections.abc import Callable
from hashlib import sha256

from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.models.conversions import Result, complete, exact_of, prepare
from sakshi.adapters.models.local import LoadedModel
from sakshi.pipeline.content import Identity, Request
from sakshi.pipeline.errors import ModelError, SakshiError
from sakshi.pipeline.events.model import (
    Fault,
    ModelDeclared,
    ModelFailed,
    ModelReplied,
    ModelRequested,
)
from sakshi.pipeline.formats.local.reader import Piece
from sakshi.pipeline.store.codec import opaque, readable
from sakshi.pipeline.store.protocol import Store


def generate(
    store: Store,
    model: LoadedModel,
    name: str,
    request: Request,
    show: Callable[[Piece], object] | None,
) -> tuple[bytes, Result]:
    """Run and record the call, and return the run's id with the result."""
    prepared = prepare(model, b"", request)  # a request that cannot be made leaves no run behind
    recorder = Recorder.open(store, signing_key(), "generate", name)
    identity = Identity("local", readable(opaque(name)), "", sha256().digest())
    declared = recorder.append(ModelDeclared(exact_of(model), identity, b""))
    call = recorder.append(ModelRequested(declared, None, 0, request))
    recorder.commit()
    try:
        result = complete(prepared, show)
    except (KeyboardInterrupt, SakshiError) as error:
        fault: Fault = "rejected" if isinstance(error, ModelError) else "interrupted"
        recorder.append(ModelFailed(call, fault, opaque(str(error))))
        recorder.close()
        raise
    recorder.append(ModelReplied(call, *result[:3]))
    recorder.close()
    return recorder.lifecycle.id, result
