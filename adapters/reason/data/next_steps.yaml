# What a session may need next, the most useful first. Each step is about an {item}, and may involve
# an {other}. {text} and {other_text} quote them. `arguments` are ready to send, and the caller adds
# those in `supply`. `question` and `lens` stand in for a lens when a thought calls for none.
contested:
  why: "{other} contradicts {text}, and is unanswered: {other_text}"
  question: >-
    Does {other_text} refute {text}? If so, change its status. If it does not apply, say why in a
    thought whose addresses names {other}.
  lens: honest_audit
  tool: viveka_state
  arguments: {operation: update_claim_status, claimId: "{item}"}
  supply: [status, reason]
surprised:
  why: "The prediction {expected} failed, and no thought says what that changes: {other_text}"
  question: You expected {expected}, and found {other_text}. What did you believe that was wrong?
  lens: honest_audit
  tool: viveka_think
  arguments: {addresses: ["{other}"]}
  supply: [thought]
conflicting:
  why: "{text} seems to conflict with {other}: {other_text}"
  question: Can both {text} and {other_text} be true? If not, which gives way?
  lens: discriminate
  tool: viveka_state
  arguments: {operation: update_claim_status, claimId: "{other}"}
  supply: [status, reason]
undermined:
  why: >-
    {text} rests on {other}, which no longer stands. If it holds without that, unlink them.
    Otherwise change its status.
  question: Does {text} still hold without {other_text}?
  lens: audit
  tool: viveka_state
  arguments: {operation: link_evidence, evidenceId: "{other}", targetId: "{item}", relation: unlink}
risky_assumption: &assumption
  why: "{text} is assumed, and has no evidence.{test}"
  question: What is the cheapest check that would show {text} to be false?{test}
  lens: falsify
  tool: viveka_state
  arguments: {operation: add_evidence, targetId: "{item}"}
  supply: [text, relation]
confident_claim: &claim
  why: "{text} is load-bearing, and has no evidence."
  question: What have you observed that shows {text}? If nothing, what could you check?
  lens: field_test
  tool: viveka_state
  arguments: {operation: add_evidence, claimId: "{item}"}
  supply: [text, relation]
no_outcome:
  why: "You predicted {text}, and have not said what happened."
  question: Check the prediction {text}. What did you see, and did it hold?
  lens: field_test
  tool: viveka_think
  arguments: {outcomeOf: "{item}"}
  supply: [thought, outcome, expectationHeld]
challenged:
  why: "The challenge {text} to {other} is unanswered."
  question: Does {other_text} survive the challenge {text}? What must it give up?
  lens: falsify
  tool: viveka_debate
  arguments: {mode: defend, challengeId: "{item}"}
  supply: [argument]
unsupported_claim: *claim
untested_assumption: *assumption
gate_needs_run:
  why: "The gate {text} waits for a run: {other_text}"
  question: Is there a run that meets {other_text}? If not, make one.
  lens: field_test
  tool: viveka_state
  arguments: {operation: add_evidence}
  supply: [run]
gate_needs_evidence:
  why: "The gate {text} waits for evidence on {other_text}"
  question: What would settle {other_text}, and can you find out now?
  lens: field_test
  tool: viveka_state
  arguments: {operation: add_evidence, targetId: "{other}"}
  supply: [text]
gate_ready:
  why: Nothing blocks the gate {text} any longer.
  question: Nothing blocks {text}. Is there any reason left not to go ahead?
  lens: audit
  tool: viveka_state
  arguments: {operation: advance_gate, gateId: "{item}"}

# The rest come from the latest thought. Those with cues quote the sentence that has one.
guess:
  why: "This is a guess that nothing tracks: {text}"
  question: You wrote {text}. What breaks if that is wrong, and how could you find out?
  lens: field_test
  tool: viveka_state
  arguments: {operation: add_assumption}
  supply: [text, blastRadius, falsificationTest]
  cues:
    strong: [probably, presumably, i assume, we assume, assuming that, i guess, i suspect, my guess, my hunch,
      most likely, is likely, are likely, unlikely, i think, i believe, i doubt, should be fine,
      should be enough, should be safe, should be ok, should work, ought to be, hopefully, i hope,
      as far as i know, not sure]
choice:
  why: "This weighs alternatives, and none is recorded as an option: {text}"
  question: You wrote {text}. What does each way cost, and which one fact would decide between them?
  lens: enumerate
  tool: viveka_state
  arguments: {operation: add_option}
  supply: [text, pros, cons]
  cues:
    strong: [alternatively, two options, three options, two ways, three ways, choose between, decide between,
      versus, vs]
    weak: [or, could, either, whether, should we, should i]
reason:
  why: "The reasoning rests on this, and no claim records it: {text}"
  question: You wrote {text}. Did you observe that reason, or infer it? How could you check it?
  lens: field_test
  tool: viveka_state
  arguments: {operation: add_claim}
  supply: [text]
  cues:
    strong: [because, due to, caused by, the reason is, the cause is, which means, therefore, so]
    except: [so far, so that, so much, so many, so long, so on, or so, do so, if so, even so, not so]
question:
  why: "This asks a question, and the session has no objective: {text}"
  question: You asked {text} What must a good answer achieve, and what would rule one out?
  lens: prioritize
  tool: viveka_state
  arguments: {operation: set_objective}
  supply: [text]
untested_conclusion:
  why: Nothing says what would prove the conclusion {text} wrong.
  question: If {text} were the wrong answer, what would you see? Predict it before you look.
  lens: falsify
  tool: viveka_think
  arguments: {addresses: ["{item}"]}
  supply: [thought, expectation, falsifyingObservation]
