"""Gating, recording and replaying LangGraph agents. It needs the extra `langgraph`."""

try:
    from sakshi.adapters.integrations.langgraph.exact_chat import ExactChatModel
    from sakshi.adapters.integrations.langgraph.gate import Gate
except ModuleNotFoundError as error:
    if not (error.name or "").startswith(("langchain", "langgraph", "pydantic")):
        raise
    raise ModuleNotFoundError(
        "sakshi.langgraph needs LangGraph and LangChain: pip install 'sakshi[langgraph]'",
        name=error.name,
    ) from error

__all__ = ["ExactChatModel", "Gate"]
