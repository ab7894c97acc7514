"""Decides whether a mail server, another program or a person wrote a mail.

A person's mail that is taken for a report never reaches the application. So words alone prove nothing here: the
headers must show a program as well.
"""

import re

from postroom_core.mime.bounces import classify_bounce
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.parts import Part
from postroom_core.mime.reports.fields import addresses_in
from postroom_core.mime.reports.model import MailKind
from postroom_core.mime.reports.sections import Sections

# A notice says what happened in its first lines.
_OPENING = 3000


def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


_DAEMON = _pattern(
    r"(?<![\w.+-])m(?:ail(?:er)?[-_ .]?)?daemon(?! ?[\w.+-])",
    r"\bmail delivery? (?:sub)?system(?! ?\w)|\binternet mail delivery\b|^<>$|microsoftexchange[0-9a-f]{32}@",
)
_POSTMASTER = _pattern(r"(?<![\w.+-])post[-_]?master(?![\w.+-])|\b(?:system|mail) administrator\b")
_FEEDBACK_DESK = _pattern(r"(?<![a-z])(?:abuse|fbl|feedback|complaints|scomp)")
_NO_REPLY = _pattern(r"(?:no|not)[-_.]?reply[\w.+-]{0,40}@")
_LIST_MANAGER = _pattern(r"-(?:admin|owner|bounces|request)@|\bowner-[\w.-]{1,60}@")
_LIST_REFUSAL = _pattern(r"not (?:a )?(?:member|subscribed|subscriber)|not allowed to post")
_NULL_PATH = _pattern(r"<? ?>?|<?mailer-daemon(?:@[^>]*+)?>?")
_FORWARD = _pattern(r"\[?(?:fwd?|wg|tr|rv|enc|转发) ?[:：]")
_ANSWER = _pattern(r"(?:re|aw|sv|回复) ?[:：]", _FORWARD.pattern)
_AWAY = _pattern(
    r"auto(?:matic|mated)?[- ]?(?:reply|response)|auto:|out of (?:the )?office|automatische antwort|abwesen",
    r"réponse automatique|respuesta automática|risposta automatica|自动回复|自動返信|自動応答",
)
# A responder puts this before the subject that it answers. "Auto:" is also how a person may begin a mail about a car.
_AWAY_PREFIX = _pattern(rf"(?!auto:)(?:{_AWAY.pattern})[\w ]{{0,12}}[:：]")
# These are matched at the start of the subject, because the rest repeats the subject of the mail that was sent.
_FAILURE_SUBJECT = _pattern(
    r"\W{0,5}(?:undeliver|returned (?:e?-?mail|message)|failure (?:notice|delivery)|failed (?:delivery|mail|message)"
    r"|(?:e?-?mail |message )?delivery (?:status|fail|has failed|notification|report|problem|error|delayed|warning)"
    r"|(?:your )?(?:e?-?mail|message) (?:system error|failure|undeliver|rejected"
    r"|(?:could|can|was|has)? ?n[o'’]?t (?:be |been )?delivered)"
    r"|(?:unable|failed) to deliver|there was an error sending"
    r"|non[- ]?delivery|permanent (?:delivery )?(?:failure|error)|error sending|delayed mail|warning: (?:message|could)"
    r"|unzustellbar|nicht zustellbar|non remis|non recapitabile|no se puede entregar|não é possível entregar"
    r"|onbestelbaar|olevererbart|niedostarcz|не удается доставить|недоставленное|ваше сообщение не доставлено"
    r"|配信不能|(?:メール|配信|送信)エラー|(?:系统|来自.{1,40}的)?退信|未送达)"
)
_FAILURE = _pattern(
    r"(?:not|n't|n’t|unable to|failed to|wasn't able to) (?:yet )?(?:be |been )?deliver|undeliver",
    r"did not reach|recipient\S{0,3} could not be reached|trouble delivering",
    r"deliver[a-z]{0,3} (?:\w{1,20} ){0,6}(?:fail|error|problem|delayed)",
    r"(?:error|fail)\w{0,4} (?:\w{1,20} ){0,4}deliver",
    r"(?:fatal|permanent) (?:error|failure)|failure reason|(?:was|been|automatically) rejected|invalid (?:final|user)",
    r"nicht zugestellt|pas (?:pu )?(?:être|été) (?:remis|distribu|livr)|no se (?:pudo|ha podido) entregar|не доставлен",
    r"(?:送信|配信)できません|无法(?:发送|投递)|無法傳遞",
)
_SMTP_REPLY = re.compile(
    r"(?<![\w.])(?:[45][0-5]\d[ :-]{1,3}#?[45]\.\d\.\d|#[45]\.\d\.\d)|(?:^|: |<<< )5[05]\d[ -]", re.M
)
_DELAY_SUBJECT = _pattern(
    r"\W{0,5}(?:warning\b|delayed|delivery (?:delayed|warning)|delivery status [^\n]{0,20}\bdelay"
    r"|(?:zustellung|übermittlung) verzögert|(?:remise|livraison) (?:différée|retardée)|entrega (?:retrasada|atrasada)"
    r"|recapito ritardato|bezorging vertraagd|доставка (?:отложена|задерживается)|配信の?遅延|传递延迟)"
)
_DELAY = _pattern(
    r"warning (?:message )?only|only a (?:temporary|warning)|(?:has been|is|was) delayed|not yet been delivered",
    r"will (?:be retried|retry|(?:keep|continue) (?:trying|to try))|still (?:trying|being retried|undelivered)",
    r"(?:not need|no need) to resend|attempts will continue|will continue to be (?:made|attempted)",
    r"will (?:try again|be tried again|be re-?attempted)|(?<!no )further (?:delivery )?attempts will be made",
)
_GIVEN_UP = _pattern(
    r"given up|giving up\b(?! on)|not going to try again|failed permanently",
    r"(?<!not a )permanent (?:error|fail|fatal)",
)
_SUCCESS = _pattern(r"successfully (?:been )?(?:delivered|relayed)|(?:was|has been) (?:delivered|relayed)")
_PERSONAL = _pattern(
    r"\A(?:hi|hello|hey|dear|good (?:morning|afternoon)|hallo|guten|sehr geehrte\w?|bonjour|hola|buongiorno|olá)\b",
    r"\w\?(?: |\Z)|\b(?:thanks|regards|cheers|fyi|danke|grüßen?|merci|cordialement|gracias|saludos)\b",
    r"\b(?:I|we)(?:['’](?:m|ve|re))? (?!(?:am |are |was |were |have |had )?(?:sorry|afraid|unable|trouble|could))",
)
_RESPONDER_HEADERS = ("x-autoreply", "x-autorespond", "x-autoresponder", "x-autoreply-from", "x-mail-autoreply")
_LIST_HEADERS = ("list-id", "list-unsubscribe", "mailing-list", "x-mlserver", "x-beenthere")


def _opening(notice: str) -> str:
    return " ".join(notice[:_OPENING].split())


class Origin:
    def __init__(self, mail: Part, *, null_sender: bool) -> None:
        self._mail = mail
        self.sender, self.subject = self.header("from"), self.header("subject")
        path = self.header("return-path")
        self._null_sender = null_sender or bool(path and _NULL_PATH.fullmatch(path))
        self._daemon = bool(_DAEMON.search(self.sender))
        self._postmaster = bool(_POSTMASTER.search(self.sender))

    def header(self, key: str) -> str:
        return Decoder().header(self._mail.header(key), key).strip()

    @property
    def is_automatic(self) -> bool:
        return self._daemon or self._null_sender or self._declares_a_program or self._has_automatic_hints

    @property
    def _declares_a_program(self) -> bool:
        return self._mail.keyword("auto-submitted") not in ("", "no")

    @property
    def _has_automatic_hints(self) -> bool:
        mail = self._mail
        if mail.keyword("auto-submitted") == "no":
            return False
        precedence = mail.keyword("precedence") or mail.keyword("x-precedence")
        # Sales tools put List-Unsubscribe on the replies that their users write.
        is_newsletter = mail.header("list-unsubscribe") and not mail.header("in-reply-to")
        is_bulk = precedence in ("bulk", "junk", "list") or mail.header("list-id") or is_newsletter
        # An address such as support@ is often a group, which puts a list's headers on what people write to it.
        is_discussion = mail.keyword("list-post") not in ("", "no") or mail.header("x-google-group-id")
        return bool(
            (is_bulk and not is_discussion)
            or precedence in ("auto_reply", "auto-reply")
            or any(mail.keyword(key) not in ("", "no", "false") for key in _RESPONDER_HEADERS)
            or mail.keyword("x-apple-action") == "vacation"
            or (_AWAY_PREFIX.match(self.subject) and self._has_exchange_mark)
        )

    @property
    def _has_exchange_mark(self) -> bool:
        """A person's mail can have these headers too, so they prove nothing alone."""
        return any(map(self._mail.header, ("x-ms-exchange-inbox-rules-loop", "x-auto-response-suppress")))

    def vouches_for_report_parts(self, notice: str) -> bool:
        """Some mail programs keep a bounce's parts when a person forwards it, but put them in a multipart/mixed."""
        if self._daemon or self._null_sender:
            return True
        is_personal = self._seems_personal(_opening(notice))
        if _FORWARD.match(self.subject) or (is_personal and _ANSWER.match(self.subject)):
            return False
        if self.is_automatic or self._mail.media_type == "multipart/report":
            return True
        return self._postmaster and bool(_FAILURE_SUBJECT.match(self.subject)) and not is_personal

    def _seems_personal(self, opening: str) -> bool:
        return bool(_PERSONAL.search(opening) or self._mail.header("user-agent"))

    def vouches_for_feedback(self, notice: str) -> bool:
        """A feedback report's subject normally begins with "FW:", so that says nothing here."""
        if self._mail.media_type == "multipart/report" or self._daemon or self._null_sender:
            return True
        is_likely = self.is_automatic or bool(_FEEDBACK_DESK.search(self.sender))
        return is_likely and not self._seems_personal(_opening(notice))

    def is_server_notice(self, sections: Sections) -> bool:
        """Decides about a mail that has no part that only a report has."""
        if _AWAY.match(self.subject):
            return False
        notice, returns_mail, opening = sections.notice, bool(sections.returned), _opening(sections.notice)
        titled, quotes_reply = bool(_FAILURE_SUBJECT.match(self.subject)), bool(_SMTP_REPLY.search(notice[:_OPENING]))
        says_so = quotes_reply or bool(_FAILURE.search(opening)) or classify_bounce("", opening).dead
        lists_failures = bool(self._mail.header("x-failed-recipients"))
        if not (self._daemon or quotes_reply or lists_failures) and self._may_be_responder(sections):
            return False
        if self._daemon or (self._postmaster and self._null_sender):
            return titled or says_so or lists_failures or (returns_mail and not _ANSWER.match(self.subject))
        if self._postmaster and not self.is_automatic:
            has_form = (says_so or returns_mail) if titled else (quotes_reply and opening.lower().startswith("error"))
            # A person's name may be "Postmaster" or "System Administrator" too.
            is_own_address = "@" not in self.sender or any(map(_POSTMASTER.match, addresses_in(self.sender)))
            is_about_a_mail = returns_mail or (is_own_address and "@" in opening)
            return has_form and is_about_a_mail and not self._seems_personal(opening)
        if self._postmaster or (self._null_sender and _NO_REPLY.search(self.sender)):
            return says_so and (titled or quotes_reply or returns_mail)
        if _LIST_MANAGER.search(self.sender) and any(map(self._mail.header, _LIST_HEADERS)):
            return bool(_LIST_REFUSAL.search(opening)) and not self._seems_personal(opening)
        if lists_failures:
            return titled or self.is_automatic
        if self._null_sender:
            return titled and says_so and (quotes_reply or returns_mail)
        # A contact form also writes from such an address, but puts its visitor in Reply-To.
        takes_no_reply = all(map(_NO_REPLY.search, (self.sender, self.header("reply-to") or self.sender)))
        if takes_no_reply and titled and says_so and returns_mail and not self._seems_personal(opening):
            return True
        # A shop's "Delivery failed" is automatic too, but is about a parcel.
        return self._declares_a_program and titled and (quotes_reply or (says_so and returns_mail))

    def _may_be_responder(self, sections: Sections) -> bool:
        """A responder may say "this address no longer exists", but it answers from a mailbox that got the mail."""
        addressees = addresses_in(f"{sections.returned_header('to')} {sections.returned_header('cc')}".lower())
        return bool(_ANSWER.match(self.subject) or set(addressees) & set(addresses_in(self.sender.lower())))

    def action(self, notice: str) -> MailKind:
        """Returns what a server's notice reports."""
        opening = _opening(notice)
        is_titled = _DELAY_SUBJECT.match(self.subject) and "this is a permanent error" not in opening.lower()
        if is_titled or (_DELAY.search(opening) and not _GIVEN_UP.search(opening)):
            return MailKind.DELAY
        failed = _FAILURE.search(opening) or _SMTP_REPLY.search(opening) or self._mail.header("x-failed-recipients")
        return MailKind.DELIVERY if _SUCCESS.search(opening) and not failed else MailKind.BOUNCE
