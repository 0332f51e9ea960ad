/* Manual pages, written to stdout in roff from the tables that feed --help. */
#pragma once

#include "engine/base/options.h"

/* The title, the name, the synopsis and the description. */
void manual_print_opening(const struct usage *usage);
void manual_print_paragraph(const char *text);
/* A term in bold, and what it means. */
void manual_print_item(const char *term, const char *meaning);
void manual_print_options(const struct option_spec *specs);
