"""The Python half of the widgets. tests/browser works their controls."""

import json
import re

import pytest
import torch

from warpup.lessons.plain.widgets.attention_maps import AttentionMaps
from warpup.notebook.widgets.banks import Banks


def test_a_readers_text_cannot_close_the_script():
    tokens = ["</script><!--", "b"]
    html = AttentionMaps(torch.ones(1, 1, 2, 2), tokens).html()
    assert html.count("</script>") == 2
    state = re.search(r'application/json">(.*?)</script>', html)[1]
    assert json.loads(state)["data"]["tokens"] == tokens


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: AttentionMaps(torch.ones(1, 1, 3, 3), ["a"]), "weights must be"),
        (lambda: AttentionMaps(torch.ones(1, 1, 41, 41), ["a"] * 41), "1 to 40 tokens"),
        (lambda: Banks({"mine": ([0] * 8, 4)}), "32 integers"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
