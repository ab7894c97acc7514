import pytest

from postroom_core.mime.quotes.stripping import MAX_LINES
from postroom_core.mime.received import read_body
from tests.shared.mime.replies import ALL_OWN, GMAIL, MARKED, OLD, OUTLOOK, QUOTING
from tests.support.received import letter


def html_only(html):
    return read_body(b"Subject: Re: Hello\r\nContent-Type: text/html; charset=utf-8\r\n\r\n" + html.encode())


@pytest.mark.parametrize("name", QUOTING)
def test_the_quote_is_removed_and_the_full_text_stays(name):
    text, own = QUOTING[name]
    body = read_body(letter(text))
    assert (body.reply_text, body.text.strip()) == (own, text.strip())


@pytest.mark.parametrize("name", ALL_OWN)
def test_what_the_person_wrote_is_never_hidden(name):
    assert read_body(letter(ALL_OWN[name])).reply_text == ALL_OWN[name]


def test_only_the_subject_tells_outlooks_forward_from_its_reply():
    text = f"Yours\n\n{OUTLOOK}\n\n{OLD}"
    for subject in ("FW: Monday", "[EXTERNAL] Fwd: Monday", "WG: Montag", "TR : lundi", "转发：周一"):
        assert read_body(letter(text, Subject=subject)).reply_text == text
    for subject in ("RE: Monday", "Re: Fwd: Monday", "Travel: Monday"):
        assert read_body(letter(text, Subject=subject)).reply_text == "Yours"


def test_a_text_with_too_many_lines_is_kept_whole():
    text = f"Yes\n\n{GMAIL}\n{MARKED}" + "\n> more" * MAX_LINES
    assert read_body(b"\r\n" + text.encode()).reply_text == text


SAID = 'On Mon, Jan 5, 2026 at 10:02 AM Clinic &lt;<a href="mailto:care@example.com">care@example.com</a>&gt; wrote:'
HEADERS = "<b>From:</b> Clinic<br><b>Sent:</b> 5 January 2026 10:02<br><b>To:</b> Pat<br><b>Subject:</b> Monday"
HTML_QUOTES = {
    "gmail": f'<br><div class="gmail_quote"><div class="gmail_attr">{SAID}<br></div>'
    '<blockquote class="gmail_quote"><p>Old</p><p>Older</p></blockquote></div>',
    "apple": f'<div><br><blockquote type="cite">{SAID}<br><br></blockquote></div>'
    '<blockquote type="cite">Old</blockquote>',
    "thunderbird": f'<div class="moz-cite-prefix">{SAID}<br></div>'
    '<blockquote type="cite"><pre>Old\nOlder\n</pre></blockquote>',
    "outlook web": f'<hr><div id="divRplyFwdMsg"><font>{HEADERS}</font><div>&nbsp;</div></div><div>Old</div>',
    "outlook desktop": "<p><o:p>&nbsp;</o:p></p>"
    f'<div style="border-top:solid"><p>{HEADERS}<o:p></o:p></p></div><p>Old</p>',
    "yahoo": f'<div class="ydp1yahoo_quoted"><div><div>{SAID}</div><div><br></div><div>Old</div></div></div>',
    "proton": f'<div class="protonmail_quote">{SAID}<br><blockquote class="protonmail_quote">Old</blockquote></div>',
    "no attribution": '<blockquote type="cite"><p style="display:none">Preview</p><p>Old</p></blockquote>',
}


@pytest.mark.parametrize("name", HTML_QUOTES)
def test_a_reply_that_has_only_html_loses_its_quote(name):
    body = html_only(f"<html><body><div>Tuesday <b>suits</b> me.</div>{HTML_QUOTES[name]}</body></html>")
    assert body.reply_text == "Tuesday suits me."
    assert "Old" in body.text and "Old" in body.html


def test_html_keeps_answers_between_quotes_and_the_writers_own_indent():
    quote = '<blockquote class="gmail_quote">{}</blockquote>'.format
    body = html_only(
        f'<div class="gmail_quote"><div>{SAID}</div>{quote("Monday?")}<div>No.</div>{quote("Tuesday?")}Yes.'
    )
    assert body.reply_text == "No.\n\nYes."
    assert body.text.endswith("> Monday?\n\nNo.\n\n> Tuesday?\n\nYes.")
    assert html_only("<p>My address</p><blockquote>1 High Street</blockquote>").reply_text.endswith("1 High Street")
    assert html_only('<p>It says:</p><blockquote type="cite">No entry</blockquote>').reply_text.endswith("No entry")
