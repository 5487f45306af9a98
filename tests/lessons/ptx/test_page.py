"""The tours that "PTX and SASS" gives of its listings, in a browser."""

import re

from touring import assert_results_fit_a_phone, widget_on

CHAPTER = "chapters/machine/ptx"
PAGE = f"{CHAPTER}.html"


def click_line(widget, text):
    """Gives the count in the line's margin."""
    line = widget.locator(".wu-pane").first.locator("div", has_text=text)
    line.click(position={"x": 80, "y": 8})
    return int(line.locator("em").inner_text())


def shown(widget, level):
    rows = widget.locator(f'.wu-pane[aria-label^="{level}"] > div').all_text_contents()
    return "\n".join(" ".join(row.split()) for row in rows)


def names(widget, level):
    return re.findall(r"^(?:@\S+ )?(\w+)", shown(widget, level), re.M)


def test_the_tour_of_axpy(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "listing")
    says(CHAPTER, "Click a line of the source to see what it became.")
    says(CHAPTER, "The margin counts each line's instructions")
    assert click_line(widget, "int i =") == len(names(widget, "SASS"))

    says(CHAPTER, "by the names `%tid.x`, `%ntid.x` and `%ctaid.x`")
    says(CHAPTER, "combines them with one `mad`, a multiply-add. The suffix `.s32` is the type")
    assert set(re.findall(r"%\w+\.x", shown(widget, "PTX"))) == {"%tid.x", "%ntid.x", "%ctaid.x"}
    assert len(re.findall(r"mad\S*\.s32", shown(widget, "PTX"))) == 1
    says(CHAPTER, "`S2R` reads the thread's and the block's numbers, and the multiply-add is")
    assert names(widget, "SASS") == ["S2R", "S2R", "IMAD"]
    says(CHAPTER, "An operand such as `c[0x0][0x0]`")
    assert "c[0x0][0x0]" in shown(widget, "SASS")

    says(CHAPTER, "`setp.ge` sets a **predicate**")
    says(CHAPTER, "In SASS these are `ISETP` and `@P0 EXIT`.")
    click_line(widget, "if (i < n)")
    assert re.fullmatch(r"setp\.ge.*\n@%p1 bra.*", shown(widget, "PTX"))
    assert re.fullmatch(r"ISETP.*\n@P0 EXIT", shown(widget, "SASS"))

    says(CHAPTER, "which `IMAD.WIDE` computes in 64 bits")
    says(CHAPTER, "`[R2.64]` means the address")
    says(CHAPTER, "Then come two loads, a store, and a single `FFMA`.")
    says(CHAPTER, "The `HFMA2` with the strange constant")
    click_line(widget, "y[i] =")
    assert names(widget, "SASS") == ["HFMA2", "IMAD", "IMAD", "LDG", "LDG", "FFMA", "STG"]
    assert all(text in shown(widget, "SASS") for text in ("IMAD.WIDE", "[R2.64]"))

    says(CHAPTER, "Switch to the T4 and the H100. The PTX hardly changes, and the SASS does.")
    ptx = names(widget, "PTX")
    says(CHAPTER, "The T4 gets its 4 from a plain `MOV`.")
    choose(widget, build="T4")
    assert names(widget, "PTX") == ptx
    assert re.search(r"^MOV R\d+, 0x4$", shown(widget, "SASS"), re.M)
    says(CHAPTER, "with loads of their own (`LDC`, `ULDC`), some of them into registers such as")
    choose(widget, build="H100")
    assert names(widget, "PTX") == ptx
    assert "LDC" in names(widget, "SASS")
    assert re.search(r"^ULDC\S* UR", shown(widget, "SASS"), re.M)
    assert "UR4" in shown(widget, "SASS")


def test_on_a_narrow_screen_the_level_switches_the_language(open_page, says, choose):
    widget = widget_on(open_page(PAGE, width=380), "listing")
    says(CHAPTER, "On a narrow screen, **Level** switches between the two languages.")
    assert ("FFMA" in names(widget, "SASS"), shown(widget, "PTX")) == (True, "")
    choose(widget, level="PTX")
    assert ("fma" in names(widget, "PTX"), shown(widget, "SASS")) == (True, "")


def test_the_tour_of_the_two_ifs(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "listing", 1)
    says(CHAPTER, "It became a comparison and a multiplication with a predicate in front.")
    assert re.fullmatch(r"FSETP\.GEU.* RZ, PT\n@!P0 FMUL.*", shown(widget, "SASS"))

    says(CHAPTER, "Now click the second. A logarithm takes a couple of dozen instructions")
    assert 20 <= click_line(widget, "logf") <= 32
    says(CHAPTER, "So here there is a real `BRA`, which jumps over them.")
    assert "BRA" in names(widget, "SASS")[:4]

    says(CHAPTER, "the meeting point that `BSSY` announced. Show **everything** to find both.")
    choose(widget, all="true")
    flow = [name for name in names(widget, "SASS") if name in ("BSSY", "BRA", "BSYNC")]
    assert flow[:3] == ["BSSY", "BRA", "BSYNC"]


def test_the_listing_of_the_merged_loads_opens_on_them(open_page, says):
    widget = widget_on(open_page(PAGE), "listing", 2)
    says(CHAPTER, "The PTX has what we wrote: 32 passes with two loads each. The SASS has 40 loads")
    assert shown(widget, "PTX").count("ld.shared") == 64
    assert names(widget, "SASS").count("LDS") == 40
    assert shown(widget, "SASS").count("LDS.128") == 8


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "listing")
