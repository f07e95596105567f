allow: [read_ticket, pay, close_ticket]
sources:
  orders: {read_ticket: account}
limits:
  pay:
    account: {from: [user, orders]}
    amount: {min: 0, max: 50}
  close_ticket:
    number: {from: user}
