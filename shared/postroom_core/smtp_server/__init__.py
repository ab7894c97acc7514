"""What the two SMTP servers share: the one that takes mail to send, and the one that receives mail."""
