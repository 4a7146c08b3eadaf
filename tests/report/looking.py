"""What a person sees and does on a page."""

PHONE = {"width": 390, "height": 700}

IS_UNCOVERED = """(element) => {
    const { left, top, height } = element.getClientRects()[0];
    return [top + 3, top + height - 3].every((y) => element.contains(document.elementFromPoint(left + 6, y)));
}"""


def is_on_screen(locator):
    """Whether it is in the window, with nothing on top of it."""
    return locator.evaluate(IS_UNCOVERED)


def settle(page):
    """Wait until the page has answered a new size or a click on a label."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def resize(page, size):
    page.set_viewport_size(size)
    settle(page)


def titles(page, where):
    return page.locator(f"#{where} .card:visible h3").all_text_contents()


def card(page, where, title):
    return page.locator(f"#{where} .card", has=page.get_by_role("heading", name=title, exact=True))


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def compare(page, first, second):
    page.fill("#first", first)
    page.fill("#second", second)
    return page.locator("#compared .card")
