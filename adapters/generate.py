"""One recorded call to a model on the exact engine."""

from hashlib import sha256

from sakshi.adapters.exact import exact_of, job_of, result_of
from sakshi.adapters.keys import signing_key
from sakshi.adapters.models.local import LocalModel
from sakshi.adapters.recorder import Recorder
from sakshi.pipeline.content import Computation, Identity, Reply, Request
from sakshi.pipeline.events import Finish, ModelDeclared, ModelFailed, ModelReplied, ModelRequested
from sakshi.pipeline.store.protocol import Store


def generate(
    store: Store, model: LocalModel, name: str, request: Request
) -> tuple[bytes, Finish, Reply, Computation]:
    """Run and record the call, and return the run's id with the result."""
    job, batch = job_of(model, b"", request), model.batch()
    batch.add(None, job)
    recorder = Recorder.open(store, signing_key(), "generate", name)
    identity = Identity("local", name, "", sha256().digest())
    declared = recorder.append(ModelDeclared(exact_of(model), identity, b""))
    call = recorder.append(ModelRequested(declared, None, request))
    recorder.commit()
    try:
        while not (finished := batch.advance()):
            pass
    except KeyboardInterrupt:
        recorder.append(ModelFailed(call, "interrupted"))
        recorder.close()
        raise
    result = result_of(model, job, finished[0][1])
    recorder.append(ModelReplied(call, *result))
    recorder.close()
    return recorder.life.id, *result
