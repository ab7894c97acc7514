"""Turns the bytes of a command into a committed result. The broker, the API and SMTP all use it.

`decoder` splits a body into commands (`command`), and `scheduler` forms them into groups. For each group, `intake`
looks for repeats (`idempotency`), has the `handler` for that kind of command check and render them into drafts, and
stores the drafts in one transaction. An invalid command is kept in `refusals`, and one that crashes is `parked`.

Before all that, `sealing` opens a sealed body, with `jwe` and `sealing_keys`.
"""
