import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from postroom_core.mime.decoding import Decoder
from postroom_core.mime.html_tidy import MAX_HTML_DEPTH, MAX_HTML_TAGS, tidy
from postroom_core.mime.received import read_body
from postroom_core.mime.sanitiser import MAX_DATA_IMAGE_LENGTH, sanitise
from tests.support.hostile_html import assert_harmless, hostile_html

FRAME = '<div style="overflow:auto;contain:paint">'
PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


def read(html):
    return read_body(b"Content-Type: text/html; charset=utf-8\r\n\r\n" + html.encode())


def inner(html):
    return read(html).html.removeprefix(FRAME).removesuffix("</div>")


def test_formatting_links_and_embedded_images_are_kept():
    html = (
        '<h1 dir="rtl">A &amp; B</h1><p style="color:rgb(1, 2, 3);font-family:\'Segoe UI\', sans-serif"><b>Bold</b></p>'
        '<ol start="3"><li>One</li></ol><table><tbody><tr><td colspan="2" bgcolor="#eee">Cell</td></tr></tbody></table>'
        '<a href="https://example.com/?a=1&amp;region=2" rel="noopener noreferrer">Link</a>'
        '<a href="mailto:pat@example.com" rel="noopener noreferrer">Mail</a>'
        f'<blockquote type="cite"><img src="cid:logo" alt="Logo"><img src="{PIXEL}"></blockquote>'
    )
    assert (inner(html), read(html).problems) == (html, ())
    assert inner('<p style="position:fixed;color:red !important;margin:-5px">a') == '<p style="color:red">a</p>'


def test_a_removed_image_leaves_its_alt_text_and_a_problem():
    for source in ("https://example.com/a.png", "a.png", PIXEL + "A" * MAX_DATA_IMAGE_LENGTH):
        html = f'<img src="{source}" alt="<b>Logo &amp; name">'
        assert inner(html) == "&lt;b&gt;Logo &amp; name"
        assert read(html).problems == ("The HTML has remote, large or unsafe images, which are left out.",)


def test_a_long_text_comes_out_whole():
    html = "<p>" + "a&amp;b &nbsp;" * 5000 + "</p>"
    assert inner(html) == html


def test_nothing_harmful_is_left_even_without_tidying():
    for line in hostile_html("http://127.0.0.1/load"):
        for html in (read(line).html, sanitise(line, Decoder())):
            assert_harmless(html)


def test_html_past_a_limit_says_so():
    body = read("<div>x" * 1000)
    assert (body.html.count("<div>"), body.text.split()) == (MAX_HTML_DEPTH, ["x"] * 1000)
    assert body.problems == ("The HTML loses its formatting below 200 levels.",)
    body = read("Start" + "</x>" * MAX_HTML_TAGS + " end<b>more")
    assert (body.text, body.problems) == ("Start end", ("The HTML is cut off after 200,000 tags.",))
    body = read(f'<p title="{"x" * 20_000}">Start')
    assert "title" not in body.html and "very long" in body.problems[0]
    assert read("Start<!-- more").problems == ("The HTML ends inside a tag or a comment, which is not shown.",)


NAMES = ["a", "caption", "dd", "div", "dl", "dt", "h1", "h2", "hr", "li", "p", "table", "tbody", "td", "th", "tr", "ul"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(["x", "<b>", "</b>", *(f"<{end}{name}>" for name in NAMES for end in ("", "/"))]), min_size=20
    )
)
def test_the_parser_has_nothing_to_repair_in_tidy_html(pieces):
    """Its repairs are what takes quadratic time. It may only add the rows and row groups that a table lacks."""

    def structure(html):
        for implied in ("<tbody>", "</tbody>", "<tr>", "</tr>", ' rel="noopener noreferrer"'):
            html = html.replace(implied, "")
        return html

    tidied = tidy("".join(pieces), Decoder())
    assert structure(sanitise(tidied, Decoder())) == structure(f"{FRAME}{tidied}</div>")


async def test_a_browser_loads_nothing_and_the_mail_stays_in_its_box(browser):
    pages, requests = {}, []

    async def serve(reader, writer):
        if line := await reader.readline():
            await reader.readuntil(b"\r\n\r\n")
            path = line.split()[1].decode()
            requests.append(path)
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + pages.get(path, "").encode())
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        lines = [hostile_html(f"{origin}/load/{at}")[at] for at in range(len(hostile_html("")))]
        host = (
            '<!doctype html><link rel="icon" href="data:,"><h1 id="host">Host</h1><ul><li><div id="box">{}</div></ul>'
        )
        pages["/raw"] = host.format("".join(lines))
        pages["/safe"] = host.format("".join(read(html).html for html in [*lines, "".join(lines)]))
        page = await browser.new_page()

        await page.goto(f"{origin}/safe", wait_until="networkidle")
        assert requests == ["/safe"]
        assert await page.evaluate("document.elementFromPoint(20, 40).id") == "host"
        assert await page.evaluate("document.getElementById('box').children.length") == len(lines) + 1

        # The same HTML as it was sent shows that this server would have seen a request.
        await page.goto(f"{origin}/raw")
        assert len({path for path in requests if path.startswith("/load/")}) >= 8
        await page.close()
