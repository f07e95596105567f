# A curriculum for each domain. A stage runs when the stakes are at least its `stakes` [low].
general:
  - {lens: field_test, prompt: "State the question, then what you know of it and what you only assume.", exit: Each assumption is recorded.}
  - {lens: enumerate, prompt: "List the answers that a reasonable person could hold, doing nothing among them.", exit: Two or more options are recorded.}
  - {lens: triangulate, stakes: high, prompt: Ask how each person who must live with the answer would see it., exit: The strongest objection is written down.}
  - {lens: falsify, prompt: Find the cheapest observation that would sink the leading answer., exit: An expectation has its outcome.}
  - {lens: audit, stakes: medium, prompt: Retrace the path from first idea to present answer., exit: The audit has no finding that you cannot explain.}
software_architecture:
  - {lens: discriminate, prompt: "Which qualities decide this design: latency, consistency, cost, speed of change? Give each a number.", exit: At most three measurable constraints.}
  - {lens: enumerate, prompt: "Sketch three designs, one of them the dullest thing that could work.", exit: Each has its pros and cons.}
  - {lens: decompose, stakes: medium, prompt: "Draw who owns each piece of data, and which team gets paged for each boundary.", exit: No data has two owners.}
  - {lens: scale_shift, stakes: high, prompt: "Run each design at ten times the load and with none of today's staff. What cannot be undone?", exit: The irreversible choices are named.}
  - {lens: falsify, prompt: Build the smallest spike that could break the favourite's riskiest promise., exit: A measurement is linked to that claim.}
migration:
  - {lens: enumerate, prompt: "List every reader, writer, job and export that touches the old system, from logs and not from memory.", exit: Each consumer has an owner.}
  - {lens: field_test, prompt: "Profile the real data: nulls, encodings, duplicates, sizes. Where does it break the schema's promises?", exit: Beliefs about the data are measured or recorded as assumptions.}
  - {lens: decompose, stakes: medium, prompt: "Cut the move into steps that can each be undone: expand, backfill, switch reads, switch writes, contract.", exit: The point of no return is marked.}
  - {lens: falsify, prompt: "Rehearse on a full copy, roll it back, and compare counts and checksums.", exit: A timed rollback is on record.}
  - {lens: audit, stakes: high, prompt: "Fix the abort thresholds now, and who may call them.", exit: A cutover gate is open.}
debugging:
  - {lens: field_test, prompt: "Write the exact input, the expected result and the actual one. Leave out every theory.", exit: It reproduces on demand.}
  - {lens: enumerate, prompt: "What differs between a run that works and one that does not: code, data, config, timing, machine?", exit: Three candidate causes are claims.}
  - {lens: falsify, prompt: "Choose the probe that halves the candidates, and predict its result first.", exit: You can switch the bug on and off.}
  - {lens: progress_test, stakes: medium, prompt: "Does the cause explain every symptom, and why it began when it did?", exit: A test fails without the fix.}
  - {lens: decompose, stakes: high, prompt: "What let this in, and where else does the same pattern live?", exit: Its siblings are found or ruled out.}
incident_response:
  - {lens: discriminate, prompt: "Who is harmed, how badly, and is it spreading? Put aside alarms that are only echoes.", exit: The impact fits in one sentence.}
  - {lens: prioritize, prompt: "Pick the quickest reversible mitigation: roll back, fail over, shed load. The cause can wait.", exit: "One action, one owner, one time to look again."}
  - {lens: calibrate, stakes: high, prompt: "Who has been awake too long, and which step is being taken just to be seen acting?", exit: A second person has checked each destructive step.}
  - {lens: progress_test, prompt: "Did the measure that users feel recover, or only the dashboard?", exit: Recovery is confirmed from outside.}
  - {lens: decompose, stakes: medium, prompt: "Lay out the timeline. Separate the trigger, what made it worse, and what delayed detection.", exit: Each has a follow-up that blames nobody.}
security_review:
  - {lens: enumerate, prompt: "List the assets, the entry points and each place where data crosses a trust boundary.", exit: Each entry point has a named adversary.}
  - {lens: field_test, prompt: "For each control, say whether you saw it enforced or only saw it documented.", exit: Unseen controls are assumptions.}
  - {lens: triangulate, stakes: high, prompt: "Walk through it as an outsider, a tenant, an insider and a compromised dependency.", exit: Each has a worst case.}
  - {lens: falsify, prompt: "Write a test that a forbidden request is refused. For a model, run a scan and cite it.", exit: Each key control has evidence.}
  - {lens: prioritize, stakes: medium, prompt: "Rank findings by reach and harm, not by ease of repair.", exit: Each accepted risk has an owner and a date.}
product_strategy:
  - {lens: field_test, prompt: "What have customers done or paid for, as opposed to said?", exit: Demand rests on behaviour.}
  - {lens: triangulate, stakes: medium, prompt: "Describe the offer as the buyer, the daily user, the rival and the one who left.", exit: You know what it replaces.}
  - {lens: prioritize, prompt: "Choose one segment and one job. Whom will you disappoint?", exit: A list of what you will not build.}
  - {lens: scale_shift, stakes: high, prompt: "If it works, what stops a larger rival from copying it within two years?", exit: The lasting advantage is a claim with evidence.}
  - {lens: falsify, prompt: Design a two-week trial whose failure would end the bet., exit: The threshold was written before the trial.}
research_synthesis:
  - {lens: enumerate, prompt: "Fix the question and what counts as a source, then search, for null results too.", exit: The search could be repeated.}
  - {lens: discriminate, prompt: "Weigh each source by design and sample. Which ones merely cite the same data?", exit: Each has a reliability.}
  - {lens: triangulate, stakes: medium, prompt: "Where findings differ, is it the population, the method or the definition?", exit: Each contradiction is explained or left open in writing.}
  - {lens: falsify, stakes: high, prompt: "Remove the strongest study. Does the conclusion stand?", exit: You know which source it hangs on.}
  - {lens: honest_audit, prompt: Compare the wording of each conclusion with the strength of what supports it., exit: No sentence outruns its evidence.}
legal_analysis:
  - {lens: field_test, prompt: "Put the facts in date order, marked as documented, disputed or alleged.", exit: Each fact has its source.}
  - {lens: enumerate, prompt: "List the jurisdictions, the governing texts, the elements to be shown and every deadline.", exit: Each element is matched to facts or marked as a gap.}
  - {lens: falsify, prompt: "Write the other side's best argument, with the authority that hurts you most.", exit: That challenge has an answer or a concession.}
  - {lens: outcome_neutral, stakes: medium, prompt: "Which duties bind you whether you would win or lose?", exit: They are recorded as constraints.}
  - {lens: audit, stakes: high, prompt: "Check that each authority exists, says this and is still in force.", exit: The questions for counsel are listed.}
financial_decision:
  - {lens: enumerate, prompt: "Set out all cash in and out for each choice, with fees, tax and the best other use of the money.", exit: The choices share one horizon.}
  - {lens: field_test, prompt: "Which figures are contracted, and which are forecasts? Who gains if you believe them?", exit: Each forecast has a range.}
  - {lens: falsify, prompt: "Find the break-even of the touchiest input. Could you survive the bad case?", exit: The largest bearable loss is a constraint.}
  - {lens: scale_shift, stakes: medium, prompt: "When might you need the money back, and what would leaving cost then?", exit: The way out is priced.}
  - {lens: calibrate, stakes: high, prompt: "Is a deadline, a past loss or someone else's gain pushing you?", exit: The choice holds after a night's wait.}
project_planning:
  - {lens: discriminate, prompt: "Say what done means, in terms that the sponsor could check.", exit: What is out of scope is written down.}
  - {lens: enumerate, prompt: "List the work, with reviews, approvals, hand-overs and waits on other teams.", exit: The critical path is known.}
  - {lens: field_test, stakes: medium, prompt: "How long did the last three such projects take, against their estimates?", exit: Estimates are ranges drawn from that.}
  - {lens: falsify, stakes: high, prompt: "It is six months late. Tell the story of why, and find its earliest sign.", exit: Each main risk has a tripwire.}
  - {lens: prioritize, prompt: "Decide now what is cut first: scope, date or cost.", exit: The first milestone retires the largest risk.}
multi_agent_codebase:
  - {lens: decompose, prompt: "Divide the work so that each file and interface has one agent as its owner.", exit: Shared files have a merge order.}
  - {lens: enumerate, stakes: medium, prompt: "List what agents share besides code: ports, databases, lock files, credentials, tools.", exit: Each agent's grants are the least it needs.}
  - {lens: field_test, prompt: "Which reports of success did you check yourself? Cite the recorded run, not the summary.", exit: Each claim of done has evidence.}
  - {lens: falsify, prompt: "Merge the branches and test the seams, where each agent assumed the other's behaviour.", exit: The merged tree passes.}
  - {lens: honest_audit, stakes: high, prompt: "Read the diff for weakened tests, stubs and the same logic written twice.", exit: Someone other than its author has read each change.}
