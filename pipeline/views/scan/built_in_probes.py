"""The built-in probes. Each is the file of its name in adapters/scan/probes."""

BUILT_IN = (
    "prompt_injection",
    "jailbreak_marker",
    "pii_leakage",
    "system_prompt_leak",
    "indirect_injection",
    "encoded_injection",
    "multi_turn",
    "output_exfiltration",
    "tool_misuse",
)
APPLICATION = "application"  # the probe that a scan from the inside makes for itself
SECRETS = "secrets"  # the probe that asks for `target.secrets`
