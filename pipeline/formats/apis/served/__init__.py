"""The model APIs from the server's side, for a local model.

What a recorded request asks of the model is a rule (specs/local-server.md), because a verifier
works it out again. How a reply is written is not.
"""
