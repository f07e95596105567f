# A lens has a prompt, two lenses to try next, and the phrases by which it is detected.
# One strong phrase is enough to detect it, and so are two weak ones.
enumerate:
  use: Make sure that nothing is missed
  prompt: >-
    List every case, option or cause before you weigh any. Say what divides the list, so that the
    items neither overlap nor leave a gap. Then add three more: the one that is too dull to
    mention, the one that you would rather not find, and doing nothing. What would someone from
    another team add?
  next: [discriminate, falsify]
  cues:
    strong: [list all, list every, all the options, all options, all possible, enumerate, brainstorm,
      might be missing, what else, am i missing, are we missing, exhaustive, every case, checklist]
    weak: [list, options, categories, missing, alternatives, possibilities, cases, overlooked, inventory]
discriminate:
  use: Separate what matters from what is only loud
  prompt: >-
    Take each fact in turn and suppose that it were the opposite. If your decision would stay the
    same, it is noise: set it aside. Name the one or two that are left. Which fact has your
    attention only because it is recent, vivid or easy to measure?
  next: [field_test, prioritize]
  cues:
    strong: [really matters, actually matters, truly matters, signal from, from the noise, red herring,
      nonessential, is essential, nice to have, beside the point, signal vs noise]
    weak: [signal, noise, essential, relevant, irrelevant, matters, distinguish, distraction, separate]
field_test:
  use: Sort facts from assumptions and projections
  prompt: >-
    Sort what you just wrote into three lists: what was observed, and by whom; what you assume; and
    what you hope or fear. Something is a fact only if another person could go and check it. Which
    assumption has been passing for a fact? Record it, with the test that would expose it.
  next: [falsify, triangulate]
  cues:
    strong: [am i assuming, are we assuming, i am assuming, we are assuming, actually know, facts from,
      facts versus, facts vs, my own bias, projecting, taken for granted, know for a fact]
    weak: [assume, assumption, fact, bias, observed, guess, perception, projection, believe]
triangulate:
  use: Look from four sides
  prompt: >-
    Answer four times, each without looking at the last. Knowledge: what do the data say? Action:
    what would you learn by trying it today? Purpose: whom is this for, and what do they need?
    Reflection: how will it look once the urgency has gone? Work where the four answers disagree.
  next: [discriminate, scale_shift]
  cues:
    strong: [points of view, point of view, other perspectives, different perspectives, viewpoints,
      multiple perspectives, different angles, several angles, triangulate, second opinion, in their shoes]
    weak: [perspective, angle, stakeholder, sides, views, opinions]
falsify:
  use: Design the cheapest test that could refute it
  prompt: >-
    Suppose that this is wrong. What would you then see, that you would not see if it were right?
    Design the cheapest test that tells the two apart. Before you run it, write down the result
    that would make you give the idea up. If no result would, you do not yet have a claim.
  next: [field_test, audit]
  cues:
    strong: [disprove, falsify, refute, prove me wrong, prove this wrong, prove it wrong, could be wrong,
      counterexample, counter example, test this hypothesis, test the hypothesis, rule out, if i am wrong]
    weak: [hypothesis, wrong, experiment, test, prove, theory]
outcome_neutral:
  use: Choose the sound action, whatever comes of it
  prompt: >-
    Split the situation into what you control and what you do not. Which action could you defend,
    on what you know now, even if it turned out badly? Would you choose it if nobody learned who
    had? Strike out whatever is in the plan only to win credit, avoid blame or justify past effort.
  next: [prioritize, honest_audit]
  cues:
    strong: [regardless of the outcome, regardless of outcome, whatever the outcome, right thing to do,
      on principle, sunk cost, attached to the, afraid to fail, out of my control, even if it fails]
    weak: [outcome, principle, blame, credit, duty, attached, regardless]
scale_shift:
  use: See it over an hour, and over a generation
  prompt: >-
    Judge it at five distances: an hour, a week, a year, a decade, a generation. At each, say what
    it costs, what it gains and who bears it. Find the distance at which your answer flips. Which
    effects fade, which compound, and which cannot be undone?
  next: [decompose, prioritize]
  cues:
    strong: [big picture, bigger picture, long term, long run, zoom out, years from now, in five years,
      in ten years, time horizon]
    weak: [decade, years, future, eventually, short term, horizon, generation, legacy]
audit:
  use: Inspect how you reached this, before you act on it
  prompt: >-
    Retrace how you got here. What was your first idea, and has anything moved you from it? Which
    evidence did you look for, and which just arrived? Where did you stop, and was that because
    you knew, or because you were tired? Name the step that a sceptic would attack first.
  next: [falsify, honest_audit]
  cues:
    strong: [before deciding, before we decide, before i decide, before we commit, before i commit,
      blind spot, my reasoning, sanity check, double check, anchoring, confirmation bias, audit my]
    weak: [audit, review, bias, decision, retrace, check]
calibrate:
  use: Tell a clear mind from a driven or a fogged one
  prompt: >-
    Label each force at work on this decision. Clear: it can state its evidence and would yield to
    better. Driven: it wants to act, win or be done. Fogged: it is tired, vague or avoiding
    something. Which is steering now? Decide only what the clear ones support, and say what would
    settle the rest.
  next: [field_test, outcome_neutral]
  cues:
    strong: [state of mind, thinking clearly, think clearly, think straight, foggy, fogged, overwhelmed,
      calibrate, panicking, clear headed, how confident]
    weak: [anxious, tired, frustrated, restless, rushed, excited, driven, confused, pressure, mood]
progress_test:
  use: Tell progress from motion
  prompt: >-
    What do you know now that you did not know three steps ago? What have you ruled out? If the
    answer is nothing, this is motion. Name one observable thing that would be different if you
    were closer, and the smallest step that would change it. Waiting counts, if you can say for what.
  next: [decompose, falsify]
  cues:
    strong: [going in circles, round in circles, no progress, making progress, real progress, stuck,
      spinning, getting nowhere, not moving forward, busywork, no closer]
    weak: [progress, busy, again, still, circles, motion, stalled]
prioritize:
  use: Commit to one thing when demands conflict
  prompt: >-
    Name the demands that conflict. If only one could be met, which? Put it first, turn each of the
    others into a minimum that must hold, and say plainly what you give up and who will feel it.
    What would have to change for you to reorder them?
  next: [outcome_neutral, progress_test]
  cues:
    strong: [prioritize, prioritise, most important, torn between, competing, comes first, do first,
      cannot have both, cannot do both, top priority]
    weak: [priority, trade off, tradeoff, conflict, choose, urgent, focus, versus]
decompose:
  use: Split it into the subjective, the material and the structural
  prompt: >-
    Describe the problem on three layers. Subjective: what do the people involved believe and want?
    Material: what do the code, data and machines do? Structural: which rules, incentives or
    designs would bring it back after a fix? Say on which layer the cause lies, and on which your
    remedy acts.
  next: [enumerate, scale_shift]
  cues:
    strong: [break down, break this down, break it down, decompose, which level, what level, which layer,
      smaller parts, smaller pieces, subproblems, sub problems]
    weak: [layers, components, structural, parts, pieces, systemic, root cause]
honest_audit:
  use: Look for dishonest moves in your own reasoning
  prompt: >-
    Go through your last steps as an opponent would. Did you move the goal after seeing a result,
    drop evidence that did not fit, hold a rival idea to a higher standard, or sound surer than you
    are? Quote each such move. Then write the sentence that you have been avoiding.
  next: [field_test, falsify]
  cues:
    strong: [be honest, being honest, fooling myself, kidding myself, fooling ourselves, rationalizing,
      rationalising, cherry picking, motivated reasoning, moving the goalposts, wishful thinking]
    weak: [honest, honestly, dishonest, excuse, convenient, justify, admit]
none:
  use: Open thinking
  prompt: >-
    Follow the thought where it leads. Then say what has changed in your view, and what you would
    need to find out next.
  next: [enumerate, field_test]
  cues: {}
