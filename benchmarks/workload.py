"""The mail that every contender sends. It imports nothing of Postroom, as the peers' environment reads it too."""

SENDER = "hello@example.com"
SUBJECT = "Order {{number}} is on its way"
_CELL = 'style="padding:12px 24px;font-family:Helvetica,Arial,sans-serif;font-size:16px;line-height:24px;color:#1f2933"'
_LINES = [
    "Hello {{name}},",
    "your order {{number}} left our warehouse today with {{carrier}}. You paid {{total}} € for it.",
    *(f"Hint {n}: parcels that nobody collects come back to us after {n + 6} days, free of charge." for n in range(34)),
]
TEXT = "\n\n".join([*_LINES[:12], "Follow it: {{url}}"])
HTML = "\n".join(
    [
        '<!doctype html><html><body><table role="presentation" width="600">',
        *(f"<tr><td {_CELL}>{line}</td></tr>" for line in _LINES),
        f'<tr><td {_CELL}><a href="{{{{url}}}}">Follow your parcel</a></td></tr></table></body></html>',
    ]
)
TEMPLATE = {
    "name": "shipped",
    "kind": "html",
    "subject": SUBJECT,
    "body": HTML,
    "text": TEXT,
    "variables": [*({"name": name} for name in ("name", "number", "carrier", "total")), {"name": "url", "type": "url"}],
}


def recipient(number):
    return f"customer{number}@example.com"


def tenant(number):
    return f"clinic{number}"


def variables(number):
    url = f"https://shop.example.com/orders/{number}"
    return {"name": f"Pat {number}", "number": f"A{number}", "carrier": "Swift", "total": "19.90", "url": url}


def command(number):
    return {
        "idempotency_key": f"shipped:{number}",
        "to": recipient(number),
        "template": "shipped",
        "variables": variables(number),
    }
