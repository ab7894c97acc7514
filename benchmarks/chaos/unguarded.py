"""`postroom`, with a claim that takes any announced row whatever its state. The checker must notice."""

from sqlalchemy import text

from postroom_cli.main import main
from postroom_core.delivery import transitions

_EVERY_ROW = "SELECT id FROM delivery WHERE id = ANY (:ids) AND CAST(:attempts AS int[]) IS NOT NULL"

assert transitions._STILL_DUE in transitions._CLAIM.text
transitions._CLAIM = text(transitions._CLAIM.text.replace(transitions._STILL_DUE, _EVERY_ROW))
main()
