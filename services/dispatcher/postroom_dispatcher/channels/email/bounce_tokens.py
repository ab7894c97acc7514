"""Puts the signed tokens into a mail by which its bounces are recognised."""

from collections.abc import Mapping
from dataclasses import replace

from postroom_core.email.provider import Provider
from postroom_core.email.tokens import Purpose, Token, TokenSigner
from postroom_core.mime.mail import Mail, RecipientCopy
from postroom_core.mime.reports.model import BOUNCE_HEADER


def with_bounce_tokens(mail: Mail, provider: Provider, positions: Mapping[str, int], signer: TokenSigner) -> Mail:
    """`positions` has the recipients who are mailed at their own address.

    A copy for staging's redirect gets no token, because its bounce says nothing about the real recipient.
    """

    def token(position: int | None) -> Token:
        return Token.of(Purpose.BOUNCE, int(mail.id), mail.rfc_message_id, position)

    def copy(address: str) -> RecipientCopy:
        if address not in positions:
            return RecipientCopy()
        own, domain = token(positions[address]), provider.bounce_domain
        # An application that chose its own envelope sender wants the bounces itself, or wants none.
        bounce_address = signer.address(own, domain) if domain and mail.envelope_sender is None else None
        return RecipientCopy(signer.sign(own), bounce_address)

    if provider.sends_separate_copies:
        return replace(mail, copies={address: copy(address) for address in mail.recipients})
    if not provider.adds_bounce_header or len(positions) < len(mail.recipients):
        return mail
    shared = token(positions[mail.recipients[0]] if len(positions) == 1 else None)
    return replace(mail, headers=(*mail.headers, (BOUNCE_HEADER, signer.sign(shared))))
