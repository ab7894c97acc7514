"""The entries of `inbound`: the mailboxes and the vendors that received mail comes from."""
