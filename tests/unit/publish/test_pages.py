from markdown_it import MarkdownIt
from support.listings import LISTING

from cuwheels.publish.pages import markdown


def test_text_from_a_wheel_stays_text_in_markdown():
    rendered = MarkdownIt("gfm-like", {"linkify": False}).render(markdown(LISTING, {}, {}))
    assert rendered.count("&lt;img src=x") == 3
    assert rendered.count("<img") == 0
    assert rendered.count("<h1>") == 1
    assert rendered.count('href="b"') == 0
    assert "<td>hopper (3.12)</td>\n<td>no</td>\n<td>yes</td>\n<td>PTX, driver 610+" in rendered
