"""A local model's conversations: prompts, grammars and replies (specs/local-replies.md)."""
