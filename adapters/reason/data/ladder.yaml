# Each way of being stuck, the lens that answers it, and the phrases that give it away.
# Some are also read from the shape of the session: see ladder.py.
repetition_without_progress:
  lens: progress_test
  advice: The last steps add nothing. Get one new observation before you think again.
  cues:
    strong: [going in circles, round in circles, back to square one, getting nowhere, back where i started]
    weak: [yet again, same thing again, still no, no closer, as i said]
premature_convergence:
  lens: falsify
  advice: An answer has set before anything tried to break it. Give it one test that it could fail.
  cues:
    strong: [no need to check, no need to test, no need to look further, case closed]
competing_constraints:
  lens: prioritize
  advice: Not every demand can be met. Rank them, and say which one gives way.
  cues:
    strong: [torn between, cannot have both, cannot do both, cannot satisfy both, cannot meet both,
      mutually exclusive, competing constraints, competing priorities, competing demands,
      conflicting requirements, conflicting constraints, pull in opposite directions]
    weak: [on the other hand, but we also need, but we must also, at odds with, conflicts with]
confused_subject_object:
  lens: field_test
  advice: Feelings and guesses about others are standing in for observations. Sort them apart.
  cues:
    strong: [i just know, they must think, must hate, out to get, my gut says, my gut tells, it feels true]
    weak: [i feel like, it feels like, obviously, everyone knows, everyone thinks, i sense, surely,
      they probably think, they just want, do not care]
confused_scale:
  lens: decompose
  advice: The question keeps changing size. Take one layer at a time.
  cues:
    strong: [which level to, what level to, wrong level, symptom or the cause, where to even start]
    weak: [whole architecture, entire architecture, whole system, entire system, whole company,
      rewrite everything, engineering culture, or just this, or is it the whole, this one line, this one function]
confused_state_of_mind:
  lens: calibrate
  advice: Strain is doing some of the steering. Name it before you decide anything hard to undo.
  cues:
    strong: [i am overwhelmed, feel overwhelmed, i am panicking, cannot think straight, i am exhausted,
      burnt out, burned out, freaking out, want this over, want it over]
    weak: [frustrated, anxious, furious, i am tired, dread, desperate, foggy, sick of, i am confused, scared]
hygiene_drift:
  lens: honest_audit
  advice: The standard of proof is slipping. Go back to where it first did.
  cues:
    strong: [ignore that result, ignore the failing, ignore the evidence, ignore that data, cherry pick the data,
      explain it away, move the goalposts, make the numbers, nobody will check, nobody will notice]
    weak: [probably a fluke, just an outlier, does not count, close enough, leave that out, never mind the]
action_inaction_confusion:
  lens: progress_test
  advice: Waiting is a choice with a cost too. Say what the wait would teach you, and by when.
  cues:
    strong: [act or wait, now or wait, wait or act, or do nothing, whether to act, keep putting it off,
      keep postponing, analysis paralysis]
    weak: [wait and see, maybe later, hold off, should i wait, should we wait, more research first,
      not ready to decide, just do something]
