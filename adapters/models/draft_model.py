"""Which models can draft for which."""

from sakshi.adapters.models.chat import Chat
from sakshi.pipeline.engine.passes import Network
from sakshi.pipeline.errors import ModelError


def check_draft_model(name: str, small: tuple[Network, Chat], large: tuple[Network, Chat]) -> None:
    # Only the ids that both have are drafted: models of one family pad their vocabularies apart.
    common = range(min(small[1].vocabulary, large[1].vocabulary))
    if small[1].tokenizer.text(common) != large[1].tokenizer.text(common):
        raise ModelError(
            f"The draft model {name} does not have the model's vocabulary: choose a smaller model "
            "of the same family."
        )
    if small[0].work >= large[0].work:
        raise ModelError(
            f"The draft model {name} is no smaller than the model, so it would only slow it down."
        )
