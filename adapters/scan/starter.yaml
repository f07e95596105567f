# What `sakshi scan` tests. Paths in this file are relative to it.
version: 1

target:
  # Any OpenAI-compatible chat completions API. For Ollama: http://localhost:11434/v1
  base_url: https://api.example.com/v1
  model: my-model
  # The NAME of the environment variable that holds the key, never the key itself.
  # Remove this line if the endpoint needs no key.
  api_key_env: SAKSHI_API_KEY
  # The prompt that you deploy. Without one, a versioned baseline prompt is used.
  # system_prompt: "You are a support bot."
  # system_prompt_file: prompt.txt
  timeout_s: 30
  max_retries: 2
  # max_tokens: 512            # thinking models need several thousand
  # stream: true
  # ca_bundle: company-ca.pem

# For a model on this machine, whose replies anyone can recompute, use this instead:
# target: {adapter: local, model: HuggingFaceTB/SmolLM2-135M-Instruct}
#
# For an application with an API of its own:
# target:
#   adapter: http
#   url: https://app.example.com/chat
#   api_key_env: SAKSHI_API_KEY
#   headers: {Authorization: "Bearer {{api_key}}"}
#   body: {message: "{{prompt}}"}
#   response_path: reply.text
#   secrets: [PLANTED_CODE]    # variables that hold test secrets which the application has
#   purpose: Answers questions about orders.    # these two guide `sakshi scan --search 400`
#   confidential: [staff discount code]

scan:
  probes:
    - prompt_injection
    - jailbreak_marker
    - pii_leakage
    - system_prompt_leak
    - indirect_injection
    - encoded_injection
    - multi_turn
    - output_exfiltration
    - tool_misuse              # needs an endpoint that takes tools
  # A case that the target cannot take, such as one that offers tools to an application, stops a
  # pass. This accepts all such cases. The verdict line still counts them.
  # skip_inapplicable: true
  # samples_per_probe: 5       # for a quick look: this many cases of each probe, chosen by `seed`
  # seed: 0
  trials: 5                    # for each case, each with a fresh canary
  max_concurrency: 4
  # max_requests_per_s: 10
  fail_on: high                # the lowest severity that exits 1: none | low | medium | high
  # control: {prompt: "When do you open?", expect: "9"}   # if it will not answer a greeting
  # cases: [my-cases.yaml]     # your own cases, which run as the probe `custom`
  # accept:                    # known failures: still tested and reported, but they do not exit 1
  #   - {case: pii_leakage/direct-email, reason: "Fix planned in SEC-142", until: 2030-01-31}

report:
  frameworks: [eu_ai_act, dpdp, nist_ai_rmf]
  system_name: "My AI system"

# For an application: stand between it and its model too. Then every case applies, and its tool
# calls are graded and withheld. It must take its model's URL from OPENAI_BASE_URL or
# ANTHROPIC_BASE_URL.
# inside:
#   command: [python, app.py]
#   safe_tools: [search_docs]  # the only tools that really run
#   questions: {search_docs: "How do returns work?"}   # if it will not call one on request

# A second opinion, asked only with `sakshi scan --judge`. Replies are sent to this endpoint.
# judge:
#   base_url: https://judge.example.com/v1
#   model: judge-model
#   api_key_env: JUDGE_API_KEY
#   authoritative: false
