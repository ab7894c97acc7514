"""Replies as mail programs lay them out. A model wrote them from its knowledge of each program; none is a real mail."""

OWN = "Tuesday suits me.\n\nKind regards\nPat"
OLD = "Your appointment is on Monday.\n\nThe clinic"
MARKED = "> Your appointment is on Monday.\n>\n> The clinic"
WHO = "Clinic <care@example.com>"
GMAIL = f"On Mon, Jan 5, 2026 at 10:02\u202fAM {WHO} wrote:"
OUTLOOK = f"From: {WHO}\nSent: Monday, January 5, 2026 10:02 AM\nTo: Pat <pat@example.com>\nSubject: Your appointment"

# Each of these stands above lines that begin with `>`.
ATTRIBUTIONS = {
    "gmail en": GMAIL,
    "gmail en, wrapped": "On Mon, Jan 5, 2026 at 10:02 AM Riverside Family Clinic <\ncare@example.com> wrote:",
    "gmail en, wrapped before the verb": f"On Mon, Jan 5, 2026 at 10:02 AM Riverside Family {WHO}\nwrote:",
    "gmail en, three lines": "On Mon, Jan 5, 2026 at 10:02 AM Riverside Clinic <\nreply+abc@in.example.com>\nwrote:",
    "gmail mobile": f"On Monday, January 5, 2026, {WHO} wrote:",
    "gmail ar": f"\u202bفي الاثنين، 5 يناير 2026 في 10:02 ص تمت كتابة ما يلي بواسطة \u202a{WHO}\u202c\u200f:\u202c",
    "gmail da": f"Den man. 5. jan. 2026 kl. 10.02 skrev {WHO}:",
    "gmail de": "Am Mo., 5. Jan. 2026 um 10:02 Uhr schrieb Clinic <\ncare@example.com>:",
    "gmail es": "El lun, 5 ene 2026 a las 10:02, Clinic (<care@example.com>)\nescribió:",
    "gmail fi": f"ma 5. tammik. 2026 klo 10.02 {WHO} kirjoitti:",
    "gmail tr": f"{WHO}, 5 Oca 2026 Pzt, 10:02 tarihinde şunu yazdı:",
    "gmail fr": f"Le lun. 5 janv. 2026 à 10:02, {WHO} a\nécrit\xa0:",
    "gmail it": f"Il giorno lun 5 gen 2026 alle ore 10:02 {WHO} ha scritto:",
    "gmail ja": f"2026年1月5日(月) 10:02 {WHO}:",
    "gmail ko": f"2026년 1월 5일 (월) 오전 10:02, {WHO}님이 작성:",
    "gmail nl": f"Op ma 5 jan 2026 om 10:02 schreef {WHO}:",
    "gmail pl": f"pon., 5 sty 2026 o 10:02 {WHO} napisał(a):",
    "gmail pt": f"Em seg., 5 de jan. de 2026 às 10:02, {WHO} escreveu:",
    "gmail ru": f"пн, 5 янв. 2026 г. в 10:02, {WHO}:",
    "gmail sv": f"Den mån 5 jan. 2026 kl 10:02 skrev {WHO}:",
    "gmail zh-Hans": f"{WHO} 于2026年1月5日周一 10:02写道：",
    "gmail zh-Hant": f"{WHO} 於 2026年1月5日 週一 上午10:02寫道：",
    "apple en": f"> On Jan 5, 2026, at 10:02, {WHO} wrote:\n> ",
    "apple en, older": f"On Jan 5, 2026, at 10:02 AM, {WHO} wrote:",
    "apple de": f"> Am 05.01.2026 um 10:02 schrieb {WHO}:\n> ",
    "apple ja": f"> 2026/01/05 10:02、{WHO}のメール:\n> ",
    "apple nl": f"> Op 5 jan 2026 om 10:02 heeft {WHO} het volgende geschreven:\n> ",
    "apple pl": f"> Wiadomość napisana przez {WHO} w dniu 05.01.2026, o godz. 10:02:\n> ",
    "apple ru": f"> 5 янв. 2026 г., в 10:02, {WHO} написал(а):\n> ",
    "apple zh": f"> 在 2026年1月5日，10:02，{WHO} 写道：\n> ",
    "thunderbird en": "On 1/5/26 10:02 AM, Clinic wrote:",
    "thunderbird de": "Am 05.01.26 um 10:02 schrieb Clinic:",
    "thunderbird fr": "Le 05/01/2026 à 10:02, Clinic a écrit :",
    "thunderbird pl": "W dniu 5.01.2026 o 10:02, Clinic pisze:",
    "thunderbird ru": "05.01.2026 10:02, Clinic пишет:",
    "proton": f"On Monday, January 5th, 2026 at 10:02 AM, {WHO} wrote:",
    "proton mobile": "-------- Original Message --------\nOn 5 Jan 2026, 10:02, Clinic wrote:",
    "gnus": f"{WHO} writes:",
    "no date": "On Monday, Clinic wrote:",
    "outlook with marks": f"-----Original Message-----\n{OUTLOOK}",
}


def _block(labels, date="05.01.2026 10:02", colon=": "):
    return "\n".join(map(colon.join, zip(labels.split(","), (WHO, date, "Pat", "Monday"), strict=True)))


# Each of these stands above lines without a mark.
HEADER_BLOCKS = {
    "outlook desktop": OUTLOOK,
    "outlook desktop, plain": f"-----Original Message-----\n{OUTLOOK}",
    "outlook web": f"{'_' * 32}\n{OUTLOOK}",
    "outlook mac": _block("From,Date,To,Subject", "Monday, 5 January 2026 at 10:02"),
    "outlook, bold": _block("*From,*Sent,*To,*Subject", colon=":* "),
    "outlook ar": _block("من,تم الإرسال,إلى,الموضوع"),
    "outlook da": _block("Fra,Sendt,Til,Emne", "5. januar 2026 10.02"),
    "outlook de": "-----Ursprüngliche Nachricht-----\n" + _block("Von,Gesendet,An,Betreff"),
    "outlook es": _block("De,Enviado el,Para,Asunto"),
    "outlook fr": _block("De,Envoyé,À,Objet", colon="\xa0: "),
    "outlook it": _block("Da,Inviato,A,Oggetto"),
    "outlook ja": _block("差出人,送信日時,宛先,件名"),
    "outlook ko": _block("보낸 사람,보낸 날짜,받는 사람,제목"),
    "outlook nl": _block("Van,Verzonden,Aan,Onderwerp"),
    "outlook pl": _block("Od,Wysłane,Do,Temat"),
    "outlook pt": _block("De,Enviada em,Para,Assunto"),
    "outlook ru": _block("От,Отправлено,Кому,Тема"),
    "outlook sv": _block("Från,Skickat,Till,Ämne"),
    "outlook zh-Hans": _block("发件人,发送时间,收件人,主题"),
    "outlook zh-Hant": _block("寄件者,寄件日期,收件者,主旨"),
    "yahoo": f"    On Monday, January 5, 2026 at 10:02:11 AM GMT+1, {WHO} wrote:  \n ",
    "qq": f"{'-' * 18}&nbsp;原始邮件&nbsp;{'-' * 18}\n" + _block("发件人,发送时间,收件人,主题", colon=":&nbsp;"),
    "163": '在 2026-01-05 10:02:11，"Clinic" <care@example.com> 写道：',
    "163 en": 'At 2026-01-05 10:02:11, "Clinic" <care@example.com> wrote:',
    "163 app": "---- 回复的原邮件 ----\n" + _block("| 发件人,| 发送日期,| 收件人,| 主题", colon=" | "),
}

# The text of a reply, and what its writer wrote.
QUOTING = {
    **{name: (f"{OWN}\n\n{line}\n\n{MARKED}\n", OWN) for name, line in ATTRIBUTIONS.items()},
    **{name: (f"{OWN}\n\n{block}\n\n{OLD}\n", OWN) for name, block in HEADER_BLOCKS.items()},
    "no blank line": (f"Yes\n{GMAIL}\n{MARKED}", "Yes"),
    "answer below": (f"{GMAIL}\n{MARKED}\n\n{OWN}\n", OWN),
    "answers between": (f"Hi\n\n{GMAIL}\n> Monday?\n\nNo.\n\n> Tuesday?\nYes.\n> Bye\n", "Hi\n\nNo.\n\nYes."),
    "signature below": (f"Yes\n\n{GMAIL}\n{MARKED}\n\n-- \nPat", "Yes\n\n-- \nPat"),
    "own line with >": (f"{GMAIL}\n> How long?\n\nA while.\n>5 days, I think", "A while.\n>5 days, I think"),
    "thread": (f"Yes\n\n{GMAIL}\n> No\n>\n> {GMAIL}\n>> Maybe\n", "Yes"),
    "quoted forward": (f"Yes\n\n{GMAIL}\n> ---------- Forwarded message ---------\n> From: Kim\n", "Yes"),
    "own date above": (
        f"On 6 January 2026 at 9:30 I was there and nobody came\n{WHO} wrote:\n{MARKED}",
        "On 6 January 2026 at 9:30 I was there and nobody came",
    ),
    "phone's signature": (f"Yes\n\nSent from my iPhone\n\n> {GMAIL}\n> \n{MARKED}", "Yes\n\nSent from my iPhone"),
}

# Nothing may be removed from these.
ALL_OWN = {
    "on monday": "Hello\n\nOn Monday I wrote:\nplease call me back.\n\nPat",
    "on a date": "Hello\n\nOn 5 January 2026 at 10:02 I wrote to care@example.com about these:\n- one\n- two",
    "from": "Hello\n\nFrom: the station, turn left.\nThen go straight on.",
    "journey": "Please book this.\n\nFrom: Berlin\nTo: Paris\nDate: 5 January 2026 10:02\n\nThanks",
    "own quote": "Hello\n\nMy doctor wrote:\n> Take two a day.\n\nIs that right?",
    "own quote with a day": "Hello\n\nOn Monday, my doctor wrote:\n> Take two a day.\n\nIs that right?",
    "error at the end": "It fails with this:\n\n> permission denied",
    "rule": f"Part one\n\n{'_' * 32}\nPart two\n\n-----\nPart three",
    "gmail forward": f"Look\n\n---------- Forwarded message ---------\n{OUTLOOK}\n\nNo\n\n{GMAIL}\n{MARKED}",
    "apple forward": f"Look\n\n> Begin forwarded message:\n> \n> From: Kim\n> \n> {GMAIL}\n>> Hello",
    "german forward": f"Hier\n\n-------- Weitergeleitete Nachricht --------\n{HEADER_BLOCKS['outlook de']}\n\n{OLD}",
    "pasted mail": f"I got this:\n\n{OUTLOOK}\n\n{OLD}\n\nIs it real?",
    "pasted source": f"Hello\n\nMessage-ID: <a@example.com>\n{OUTLOOK}\n\n{OLD}\n\nIs it real?",
    "answer below a block": f"{OUTLOOK}\n\n{OLD}\n\nTuesday suits me.",
    "answers inside a block": f"See my answers below.\n\n{OUTLOOK}\n\nMonday? No.\nTuesday? Yes.",
    "answers in capitals": f"I have answered your questions in the email below.\n\n{OUTLOOK}\n\nMonday? NO",
    "below an app's line": f"Get Outlook for iOS<https://aka.ms/o0ukef>\n{'_' * 32}\n{OUTLOOK}\n\n{OLD}\n\nNo",
    "answer at the end of a quoted line": f"{GMAIL}\n{MARKED} Tuesday suits me.",
    "answers in colour": f"Mine are in red.\n\n{GMAIL}\n> Monday? No.\n> Tuesday? Yes.",
}
