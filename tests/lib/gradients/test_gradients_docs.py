import re
from pathlib import Path

import tensorflow as tf

PAGE = Path(__file__).parents[3] / "docs/gradient-tools.md"


def test_the_blocks_of_the_page_run():
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        exec(block, names)
    x = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        y = 5 * names["square"](x)
    assert (y, tape.gradient(y, x)) == (45, 30)
