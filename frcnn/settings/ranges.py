"""The ranges of numbers among the settings.

The upper limits lie far above real use. They turn a slip of the keyboard into a message, where it would have
filled the memory or overflowed an int32.
"""

from typing import Annotated

from pydantic import Field

Count = Annotated[int, Field(gt=0, le=10**9)]  # of steps, or a ceiling that costs nothing until it is reached
CountOrZero = Annotated[int, Field(ge=0, le=10**9)]
Rows = Annotated[int, Field(gt=0, le=100_000)]  # of a tensor: images, anchors, regions or detections
Side = Annotated[int, Field(gt=0, le=16_384)]  # of an image, or the width of a dense layer
Channels = Annotated[int, Field(gt=0, le=4096)]
Processes = Annotated[int, Field(gt=0, le=1024)]  # devices or threads
Few = Annotated[int, Field(gt=0, le=64)]
Tile = Annotated[int, Field(ge=128, le=16_384, multiple_of=32)]
