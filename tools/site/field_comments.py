"""A Griffe extension: the comment at the end of a field's line is its entry in the API reference."""

from typing import Any

import griffe


class FieldComments(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
        comment = attr.lines[-1].partition("  # ")[2] if attr.lines else ""
        if comment and not attr.docstring:
            attr.docstring = griffe.Docstring(comment, parent=attr)
