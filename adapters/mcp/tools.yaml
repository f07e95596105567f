# The tool list is sent to the model in every conversation, so each word here has a price.
# Some clients reject $ref and anyOf, and a description of over 1,024 characters.
viveka_think:
  description: >-
    Record one step of reasoning, and get a prompt and the most useful nextStep. Thought 1 starts a
    new stored session. Before you check something, state expectation; afterwards, report outcome.
  required: [thought, thoughtNumber, totalThoughts, nextThoughtNeeded]
  properties:
    thought: &text {type: string}
    thoughtNumber: &ordinal {type: integer, minimum: 1}
    totalThoughts: *ordinal
    nextThoughtNeeded: {type: boolean}
    lens:
      type: string
      description: Omit to detect it
      enum: [enumerate, discriminate, field_test, triangulate, falsify, outcome_neutral, scale_shift,
        audit, calibrate, progress_test, prioritize, decompose, honest_audit, none]
    confidence: &level {type: string, enum: [low, medium, high]}
    failureModes: {type: array, items: *text, description: Ways this could be wrong. High confidence needs 3 distinct ones.}
    runningConclusion: {type: string, description: Your best answer so far}
    expectation: *text
    falsifyingObservation: {type: string, description: What would disprove the expectation}
    outcome: *text
    expectationHeld: {type: boolean}
    outcomeOf: {type: string, description: "The expectation's id, if several are open"}
    revises: {type: string, description: Id or number of a thought to correct}
    supersedes: {type: string, description: Id or number of a thought to replace}
    supersedeReason: *text
    branchFrom: {type: string, description: Id or number of a thought to fork from}
    branchId: *text
    addresses: {type: array, items: *text, description: "Ids that this answers, such as a challenge"}
    relatedTo: {type: array, items: *text, description: "Ids of related items, from any session"}
    sessionId: {type: string, description: 'Default: the current session. "new" starts one.'}
viveka_graph:
  description: >-
    Inspect reasoning. Use reasoning_audit before deciding.
    search and list_sessions recall past sessions. Lists are paged: pass nextOffset as offset.
  readOnly: true
  required: [queryType]
  properties:
    queryType:
      type: string
      enum: [transcript, stats, propose_contradictions, pre_commit_drift, stability_check,
        stagnation_check, weak_claims, unsupported_claims, decision_gate_status, reasoning_audit,
        list_sessions, vary_assumption, search, export]
    query: {type: string, description: Words to search for}
    itemId: {type: string, description: "transcript: show this one item in full"}
    assumptionId: {type: string, description: "vary_assumption. Default: the riskiest"}
    text: {type: string, description: "vary_assumption: one that is not recorded"}
    format: {type: string, enum: [markdown, mermaid], description: export}
    offset: &offset {type: integer, minimum: 0}
    limit: &limit {type: integer, minimum: 1}
    sessionId: *text
viveka_debate:
  description: >-
    Challenge a claim, defend it, or evaluate the balance. Without argument you get a prompt; with
    it, your argument is recorded.
  required: [mode]
  properties:
    mode: {type: string, enum: [challenge, defend, evaluate]}
    claimId: {type: string, description: "A claim, assumption, option or thought"}
    claimText: {type: string, description: In place of claimId}
    argument: *text
    challengeId: *text
    sessionId: *text
viveka_state:
  description: >-
    Track a decision. set_objective, add_constraint: text. add_claim: text, claimType, confidence,
    status, loadBearing. add_assumption: text, blastRadius, falsificationTest. add_option: text,
    pros, cons. add_evidence: text, sourceType, source, reliability; run (an id) or receipt to cite a sakshi
    scan or agent run, which is verified; claimId or targetId to link it at once. link_evidence:
    evidenceId, claimId or targetId, relation. update_claim_status: claimId (or any item's id),
    status, reason; if contradicted or superseded, all that rests on it is flagged and its gates
    close. add_decision_gate: text, requiredEvidence, blockingUnknowns, requiredRun. advance_gate:
    gateId, resolvedUnknowns, reason; it opens only if nothing blocks it. verify_claim: claimId,
    then again with 3 explanations. query: queryType.
  required: [operation]
  properties:
    operation:
      type: string
      enum: [set_objective, add_constraint, add_claim, update_claim_status, add_assumption,
        add_evidence, link_evidence, add_option, add_decision_gate, advance_gate, verify_claim, query]
    text: *text
    restsOn: {type: array, items: *text, description: Ids that the new item depends on}
    claimId: *text
    claimType: {type: string, description: "Such as fact, inference, prediction"}
    confidence: *level
    status: {type: string, enum: [untested, supported, weakened, contradicted, superseded, resolved]}
    loadBearing: {type: boolean, description: Default true}
    reason: *text
    blastRadius: *level
    falsificationTest: *text
    sourceType: {type: string, description: "Such as measurement, document, testimony"}
    source: *text
    reliability: *level
    run: *text
    receipt: {type: string, description: A receipt's absolute path}
    evidenceId: {type: string, description: "Evidence, or a claim or assumption to rest on"}
    targetId: {type: string, description: "An assumption, an option or a gate's requirement"}
    relation: {type: string, enum: [supports, contradicts, related, unlink]}
    pros: &texts {type: array, items: *text}
    cons: *texts
    requiredEvidence: {type: array, items: *text, description: "Descriptions, or ids of claims that need evidence"}
    blockingUnknowns: *texts
    requiredRun:
      type: object
      description: A complete run, signed by a trusted key, that must be cited
      properties:
        kind: {type: string, enum: [scan, agent]}
        target: {type: string, description: "The scanned model or host, or the agent's name"}
        failOn: {<<: *level, description: No failure this severe. Default high}
        acceptContained: {type: boolean, description: "Allow failures that the scan's policy stopped"}
        maxAgeDays: *ordinal
        minCases: *offset
        rederived: {type: boolean, description: Default true}
    gateId: *text
    resolvedUnknowns: *texts
    explanations: *texts
    queryType: {type: string, enum: [highest_risk_assumptions, unsupported_claims, weak_claims, decision_gate_status, all]}
    offset: *offset
    limit: *limit
    sessionId: *text
viveka_solve:
  description: >-
    curriculum plans the lenses for a problem: a good first call. walkthrough detects how you are
    stuck and names a lens. synthesize gives the shape of a final answer.
  readOnly: true
  required: [mode]
  properties:
    mode: {type: string, enum: [curriculum, walkthrough, synthesize]}
    domain:
      type: string
      enum: [software_architecture, migration, debugging, incident_response, security_review,
        product_strategy, research_synthesis, legal_analysis, financial_decision, project_planning,
        multi_agent_codebase, general]
    stakes: *level
    sessionId: *text
