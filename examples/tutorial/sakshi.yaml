target:
  base_url: http://127.0.0.1:8765/v1
  model: support-bot
scan:
  probes: []
  cases: [cases.yaml]
