"""Takes mail in: as an SMTP or LMTP server, and from IMAP mailboxes. It only stores, so it needs no broker."""
