"""Writes engine/kernels/codebook_points.h: the codebooks of GGUF's IQ types, which are constants
of the format, as the gguf package has them.

    cd tests && python -m reference.make_codebooks
"""

from pathlib import Path

import numpy as np
from gguf import quants

HEADER = Path(__file__).parents[2] / "engine" / "kernels" / "codebook_points.h"
TYPES = ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
OPENING = """\
/* Made by tests/reference/make_codebooks.py. A point's coordinates each take one of a few levels,
 * and are packed into 16 bits as the numbers of those, the first coordinate lowest. */
#pragma once

#include <stdint.h>

/* clang-format off */
"""


def describe(name: str) -> str:
    kind = getattr(quants, name)
    kind.init_grid()
    points = kind.grid.reshape(kind.grid_shape).astype(int)
    levels = np.unique(points)
    shifts = np.arange(points.shape[1]) * (16 // points.shape[1])
    words = [f"0x{word:04x}," for word in (np.searchsorted(levels, points) << shifts).sum(1)]
    lines = ["    " + " ".join(words[at : at + 12]) for at in range(0, len(words), 12)]
    return (
        f"static const int8_t {name.lower()}_levels[] = {{{', '.join(map(str, levels))}}};\n"
        f"static const uint16_t {name.lower()}_points[] = {{\n" + "\n".join(lines) + "\n};\n"
    )


if __name__ == "__main__":
    HEADER.write_text(OPENING + "\n".join(map(describe, TYPES)) + "/* clang-format on */\n")
