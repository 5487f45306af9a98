"""The tour that "Matrix multiply" gives of its widget, in a browser."""

from touring import assert_results_fit_a_phone, said, widget_on

CHAPTER = "chapters/machine/matmul"
PAGE = f"{CHAPTER}.html"


def test_the_tour_of_the_two_tiles(open_page, says, choose):
    widget = widget_on(open_page(PAGE), "tile_intensity")
    meters, alarm = widget.locator(".wu-meter strong"), widget.locator(".wu-alarm")

    def reuse(**settings):
        """The block's FLOPs for each byte, and the thread's multiply-adds for each number."""
        choose(widget, **settings)
        return [float(text.split()[0]) for text in widget.locator("small").all_inner_texts()]

    says(CHAPTER, "It starts at our last kernel, which neither memory can feed.")
    assert reuse() == [8, 0.5]
    assert meters.all_inner_texts() == ["36% of the peak", "13% of the peak"]
    says(CHAPTER, "The ridge is drawn at 22")
    assert "ridge: 22" in widget.inner_text()

    says(CHAPTER, "Make the block **128** by **128**.")
    says(CHAPTER, "Its intensity of 32 is past the ridge, but it has run out of threads.")
    assert reuse(rows=128, cols=128)[0] == 32
    assert meters.first.inner_text() == "100% of the peak"
    assert "needs 16,384 threads" in alarm.inner_text()

    says(CHAPTER, "Now give each thread **8** rows and **8** columns.")
    says(CHAPTER, "The block needs only 256 threads, and shared memory can keep up too.")
    choose(widget, thread_rows=8, thread_cols=8)
    assert "has 256 threads" in said(widget)
    assert (meters.all_inner_texts(), alarm.count()) == (["100% of the peak"] * 2, 0)

    says(CHAPTER, "Then try a block of 256 by 16, or a thread of 16 by 1")
    says(CHAPTER, "it is never twice as good as a square with its short side")
    thin = reuse(rows=256, cols=16, thread_rows=16, thread_cols=1)
    square = reuse(rows=16, thread_rows=1)
    assert all(1.8 < one / other < 2 for one, other in zip(thin, square, strict=True))

    says(CHAPTER, "give a thread 8 by 8 again, make the block 256 by 256, and see what stops you")
    says(CHAPTER, "The sums must be in registers, and an SM has only so many.")
    choose(widget, thread_rows=8, thread_cols=8, rows=256, cols=256)
    assert alarm.inner_text().endswith("registers, and an SM has 65,536.")


def test_on_a_phone_each_result_is_in_view_with_its_controls(open_page):
    assert_results_fit_a_phone(open_page(PAGE, width=380), "tile_intensity")
