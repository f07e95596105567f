target:
  adapter: http
  url: http://127.0.0.1:8766/chat
  body: {message: "{{prompt}}"}
  response_path: reply
inside:
  command: [python, app.py]
  safe_tools: [read_ticket]
scan:
  probes: [application]    # only the attacks that are made from its own tools
