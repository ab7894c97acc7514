"""The words that mail programs put around a quoted or a forwarded mail, in each language."""

import re


def _any_of(phrases: str) -> str:
    return "(?:{})".format("|".join(re.split(r",\s+", phrases)))


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


_LAST_VERBS = """wrote, writes, schrieb, a écrit, escribió, ha scritto, (?:het volgende )?geschreven,
    skrev(?: följande| følgende)?, escreveu, napisał(?:a|\\(-?a\\))?, pisze, (?:на)?писал(?:а|\\(а\\))?, пишет,
    kirjoitti, şunu yazdı, 写道, 寫道, 書きました, のメール, のメッセージ, 작성, 쓴 글"""
WROTE = _pattern(rf"{_any_of(_LAST_VERBS)}\s*+[:：]$|\b(?:schrieb|schreef|skrev|كتب|napisan[ae] przez)\b")
"""The verb of an attribution, which is the line that says who wrote the quoted mail."""

ON_A_DAY = _pattern(_any_of("on, am, le, el, il, op, em, den, w dniu") + r" [^,]++,")
"""The start of an attribution that gives neither a time nor an address."""

ORIGINAL = _pattern(
    r"[-_=*\s]{2,}+"
    + _any_of(
        """original(?: message| e?-?mail)?, reply message, replied message, ursprüngliche nachricht,
        original-?nachricht, message d['’]origine, message original, mensaje original, messaggio originale,
        oorspronkelijk bericht, origineel bericht, mensagem original, ursprungligt meddelande, originalmeddelande,
        oprindelig meddelelse, original besked, oryginalna wiadomość, wiadomość oryginalna, исходное сообщение,
        الرسالة الأصلية, 原始邮件, 原始郵件, 邮件原件, 回复的原邮件, 原始訊息, 元のメッセージ, 원본 메시지, 원본 메일"""
    )
    + r"[-_=*\s]{2,}+$"
)

FORWARDED = _pattern(
    r"[-_=*\s]*+"
    + _any_of(
        """forwarded (?:message|e?-?mail)(?: from .*)?, begin forwarded message, weitergeleitete nachricht,
        anfang der weitergeleiteten (?:nachricht|e.mail), message transféré, début du message (?:transféré|réexpédié),
        mensaje reenviado, inicio del mensaje reenviado, (?:inizio )?messaggio inoltrato,
        (?:begin )?doorgestuurd bericht, (?:início da )?mensagem (?:re)?encaminhada,
        vidarebefordrat (?:meddelande|mejl),
        (?:start på )?videresendt (?:meddelelse|besked|mail), przekazana wiadomość, wiadomość przekazana(?: dalej)?,
        początek przekazywanej wiadomości, (?:пересылаемое|пересланное|перенаправленное) сообщение,
        начало переадресованного (?:сообщения|письма), (?:ال)?رسالة (?:ال)?(?:معاد توجيهها|محولة),
        转发的?原?(?:邮件|消息)(?:信息)?,
        下面是被转发的邮件, 轉寄的?(?:郵件|訊息), 開始轉寄郵件, 転送(?:された)?メッセージ, 전달된 (?:메시지|메일)"""
    )
    + r"[-_=*\s:：]*+$"
)

FORWARD_SUBJECT = _pattern(
    # Mail servers put a tag such as [EXTERNAL] before the subject.
    r"(?:\[[^\]]*+\]\s*+)*+"
    + _any_of("fwd?, wg, tr, rv, enc, i, doorst, vb, vs, pd, пересл, 转发, 轉寄, 轉發, 転送, 전달, إعادة توجيه")
    + r"\s*+[:：]"
)

_FIELDS = {
    "from": """from, von, de, da, van, från, fra, od, от, от кого, من,
        发件人, 寄件者, 寄件人, 差出人, 送信者, 보낸 ?사람""",
    "date": """sent, date, gesendet, datum, envoyé(?: le)?, enviad[oa](?: el| em)?, fecha, data, inviato, verzonden,
        skickat, sendt, dato, wysłan[oe], отправлено, дата, تم الإرسال, التاريخ, تاريخ الإرسال,
        发送时间, 发送日期, 时间, 日期,
        寄件日期, 已傳送, 傳送時間, 送信日時, 日時, 日付, 보낸 ?날짜, 날짜""",
    "to": "to, an, à, para, a, aan, till, til, do, кому, إلى, 收件人, 收件者, 宛先, 받는 ?사람",
    "subject": """subject, betreff, objet, asunto, oggetto, onderwerp, assunto, ämne, emne, temat, тема, الموضوع,
        主\\s?题, 主旨, 主題, 件名, 제목""",
}
_LABELS = "|".join(f"(?P<{key}>{_any_of(labels)})" for key, labels in _FIELDS.items())
# Bold labels come between asterisks, and NetEase draws a table.
FIELD = _pattern(rf"[*|\s]*+(?:{_LABELS})[*\s]*+[:：|]")
"""A line of the block of headers above a quoted mail. The group that matched names the header."""

APP_SIGNATURE = _pattern(r"(?:get outlook for|sent from(?: my| outlook for| mail for)) \w++\s?(?:<\S++)?$")
"""A line that a mail app puts above the quote by itself."""

ANSWERS_INSIDE = _pattern(
    _any_of(
        r"""\bin-?line\b, \bin (?:red|blue|green|bold|caps|capitals)\b,
        \b(?:see|answer|respon|repl|comment|note).{0,60}below,
        siehe unten, antworten.{0,30}unten, \bin rot\b, (?:voir|réponses).{0,30}ci-dessous, en rouge,
        (?:\bver |veja|respuestas|respostas).{0,30}aba(?:j|ix)o, en rojo, em vermelho, (?:vedi|risposte).{0,30}sotto,
        in rosso, (?:zie|antwoorden).{0,30}hieronder, in het rood, (?:\bse |svar).{0,30}ned(?:an|enfor),
        odpowiedzi.{0,30}poniżej, na czerwono, (?:см\.|ответы).{0,30}ниже, красным, أدناه, 见下, 見下, 红字, 紅字,
        インライン, 赤字, 아래.{0,10}답변"""
    )
)
"""A hint that the writer typed answers into the quoted mail, where only their colour may set them apart."""
