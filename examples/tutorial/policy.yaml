allow: [read_ticket, refund, send_email]
limits:
  refund:
    amount: {min: 0, max: 50}
  send_email:
    to: {mail_domain: shop.example}
    body: any
