"""What must hold of a page in a real browser, at any width."""

# A4 less its margins is 718 pixels wide.
LAYOUTS = {"desktop": (1280, 800), "phone": (390, 844), "print": (718, 1040)}

_CUT_OFF = """() => [...document.querySelectorAll("body *:not(option)")].filter(e => {
    const box = e.getBoundingClientRect();
    const edge = e.closest("section")?.getBoundingClientRect().right ?? innerWidth;
    const scrolls = e.clientWidth && e.scrollWidth > e.clientWidth + 1;
    const broken = e.matches("img") ? !e.naturalWidth : scrolls && !e.matches("input, select");
    return box.width && (broken || box.left < 0 || box.right > edge + 0.5);
}).map(e => e.outerHTML.slice(0, 120))"""


def lay_out(page, layout):
    """Returns the elements that are cut off in that layout."""
    width, height = LAYOUTS[layout]
    page.set_viewport_size({"width": width, "height": height})
    page.emulate_media(media="print" if layout == "print" else "screen")
    return page.evaluate(_CUT_OFF)
