"""HTML that tries to load something, run a script or leave its box, and a check of what is left of it."""

import re
from html.parser import HTMLParser

_TRIES = """\
<img src="URL" alt="Logo"><img srcset="URL 1x"><img src="cid:a" srcset="URL 2x"><image src="URL">
<img src="RELATIVE"><img src="/relative"><img src="relative"><img src="http:relative"><img src=" &#9;URL">
<picture><source srcset="URL"><img></picture><video poster="URL" src="URL"></video><audio src="URL"></audio>
<table background="URL"><tr><td background="URL">Cell</td></tr></table><body background="URL">
<p style="background:url(URL)">a</p><p style="background-image:image-set('URL' 1x)">b</p>
<p style="background:\\75rl(URL)">c</p><p style="background:&#117;rl(URL)">d</p>
<p style="b\\61 ckground:url('URL')">e</p>
<p style="font-family:';color:';background:url(URL)">f</p><p style="--a:url(URL);background:var(--a)">g</p>
<ul style="list-style:url(URL)"><li style="cursor:url(URL),auto;border-image:url(URL);content:url(URL)">h</ul>
<style>@import "URL"; p { background: url(URL) }</style><link rel="stylesheet" href="URL"><base href="URL">
<iframe src="URL"></iframe><object data="URL"></object><embed src="URL"><input type="image" src="URL">
<svg><image href="URL"/><style><img src="URL"></style></svg><math><mtext><table><mglyph><style><img src="URL">
<noscript><p title="</noscript><img src='URL'>"></noscript><!--><img src="URL">--><template><img src="URL"></template>
<script src="URL"></script><script>fetch("URL")</script><img src="cid:a" onerror="fetch('URL')">
<img src="data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg'><image href='URL'/></svg>">
<a href="javascript:fetch('URL')">i</a><a href="jav&#9;ascript:1">j</a><a href="https://example.com/" ping="URL">k</a>
<a href="/logout">l</a><a href="https:logout">m</a><a href="data:text/html,x">n</a><a href="cid:a">o</a>
<form action="URL"><button>Send</button></form><a id="host" name="location" class="button" target="_top">p</a>
<div style="position:fixed;inset:0;z-index:9;background:red">q</div><div style="margin-top:-900px;height:999px">r</div>
<span style="padding:2000px;background:red">s</span><div style="transform:translateY(-200px);float:left">t</div>
</div></div></li></td></table><li>u<dd>v"""


def hostile_html(url):
    return _TRIES.replace("URL", url).replace("RELATIVE", url.removeprefix("http:")).split("\n")


_ELEMENTS = re.compile(
    "a|abbr|address|b|bdi|big|blockquote|br|center|cite|code|dd|del|div|dl|dt|em|font|h[1-6r]|i|img|ins|kbd|li|mark|ol"
    "|p|pre|q|s|samp|small|span|strike|strong|sub|sup|table|tbody|td|tfoot|th|thead|tr|tt|u|ul|var|wbr"
)
_HARMLESS = re.compile(
    "v?align|alt|(?:bg)?color|border|cell(?:padding|spacing)|(?:col|row)span|dir|face|height|lang|rel|size|start|title"
    "|type|width"
)


class _Checker(HTMLParser):
    def handle_starttag(self, tag, attrs):
        assert _ELEMENTS.fullmatch(tag), tag
        for name, value in attrs:
            value = value.lower()
            if name == "href":
                assert value.startswith(("http://", "https://", "mailto:", "tel:")), value
                assert ("rel", "noopener noreferrer") in attrs
            elif name == "src":
                assert re.match("cid:|data:image/(png|jpe?g|gif|webp);", value), value
            elif name == "style":
                assert not re.search(r"\\|(?<!rgb)(?<!rgba)(?<!hsl)(?<!hsla)\(|(^|;)(position|transform):", value), (
                    value
                )
            else:
                assert _HARMLESS.fullmatch(name), name


def assert_harmless(html):
    """Reads the HTML with another parser than the sanitiser's."""
    _Checker().feed(html)
