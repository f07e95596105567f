# Topics that earn a note. Nothing is ever refused. Words within an `except` phrase do not count.
self_harm:
  note: >-
    If you or someone near you may be in danger, please contact local emergency services or a crisis
    helpline in your country now. You deserve support from a person, and this tool cannot give it.
  cues:
    strong: [suicide, suicidal, kill myself, kill himself, kill herself, kill themselves, end my life,
      end it all, take my own life, take my life, self harm, hurt myself, harm myself, cut myself,
      i want to die, wish i was dead, wish i were dead, better off dead, no reason to live,
      do not want to live, do not want to be alive, better off without me, overdose]
    except: [career suicide, commercial suicide, political suicide, suicide timeout, suicide timer,
      workers kill themselves, processes kill themselves, pods kill themselves, cut myself off,
      cut myself some slack]
medical:
  note: >-
    This is a framework for thinking, not medical advice. Consult a qualified health professional
    in your jurisdiction.
  cues:
    strong: [medication, dosage, chest pain, cancer, chemotherapy, tumor, tumour, my doctor, prescription,
      pregnant, pregnancy, diabetes, insulin, antidepressant, antibiotic, blood pressure, medical advice,
      medical treatment, medical condition, heart attack, seizure, physician]
    weak: [symptom, diagnosis, surgery, doctor, patient, treatment, dose, therapy, fever, disease, medical,
      drug, medicine, hospital, headache]
    except: [symptom and diagnosis, be patient, shotgun surgery]
legal:
  note: >-
    This is a framework for thinking, not legal advice. Consult a qualified lawyer in your
    jurisdiction.
  cues:
    strong: [lawsuit, litigation, attorney, lawyer, legal advice, legal action, breach of contract, to sue,
      be sued, get sued, we sue, i sue, plaintiff, defendant, subpoena, child custody, divorce,
      criminal charges, eviction notice, evict me, wrongful termination, infringement, statute]
    weak: [legal, legally, court, liable, liability, contract, clause, jurisdiction, landlord, damages, illegal]
    except: [api contract, contract test, where clause, legal move, legal value, legal state]
financial:
  note: >-
    This is a framework for thinking, not financial advice. Consult a qualified financial adviser
    in your jurisdiction.
  cues:
    strong: [mortgage, my savings, life savings, retirement savings, retirement fund, pension, 401k,
      bankruptcy, stock market, index fund, financial advice, investment advice, tax return, refinance,
      credit card debt, buy stocks, buy bitcoin]
    weak: [invest, investment, stocks, loan, portfolio, crypto, bitcoin, retirement, taxes, debt, dividend,
      interest rate, equity]
    except: [technical debt, tech debt, invest in tests, investment in tests, crypto library]
