"""The prompts of `bench.engine_drafts`. The drafter was tuned on others, before these existed."""

import json

_CODE = '''\
def restock(shelves, deliveries, limit=40):
    """Put each delivery on its shelf, and return what did not fit."""
    left_over = {}
    for item, count in deliveries:
        if item not in shelves:
            shelves[item] = 0
        space = limit - shelves[item]
        if count > space:
            left_over[item] = left_over.get(item, 0) + count - space
            count = space
        shelves[item] += count
    if left_over:
        print(f"{len(left_over)} items did not fit")
    return left_over
'''
_ORDER = {
    "order": "A-20417",
    "status": "pending",
    "customer": {"name": "Harbour Books", "country": "Portugal", "vat_registered": True},
    "lines": [
        {"product": "notebook, ruled", "quantity": 120, "unit_price": 1.85},
        {"product": "fountain pen", "quantity": 15, "unit_price": 22.5},
    ],
    "delivery": {"method": "courier", "signature_required": False},
}
_RULES = """\
Members may borrow up to twelve books at a time, for three weeks each. A loan can be renewed \
twice, unless another member has reserved the book.

If a book is lost or damaged, the member must tell the front desk within seven days. The library \
then charges the price of a new copy, plus a handling fee of four euros. The member may instead \
bring a copy of the same edition in good condition, in which case only the handling fee is due. If \
the lost book is found within six months, the price is refunded but the fee is not.

Study rooms can be booked for two hours a day, at most one week ahead. A room that is still empty \
after fifteen minutes is given to the next person waiting. Food is not allowed in the study rooms, \
but drinks with a lid are.
"""

QUOTING = {
    "Edit code": f"```python\n{_CODE}```\nRename `left_over` to `surplus`, and show the function.",
    "Copy JSON": f'{json.dumps(_ORDER, indent=2)}\n\nRepeat this JSON with the status "shipped".',
    "Answer from a document": f"{_RULES}\nWhat do these rules say about a lost or damaged book?",
}
FREE = {
    "Write a story": "Write a long story about a clockmaker in a town where nobody is ever late.",
    "Explain a subject": "Explain in detail why the sea has tides.",
}
