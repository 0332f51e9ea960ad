#include "engine/base/manual.h"

#include <ctype.h>

/* roff would typeset these as other characters, and then an option could not be pasted. */
static const char *const escapes[128] = {
    ['-'] = "\\-",   ['\\'] = "\\e",  ['\''] = "\\(aq", ['`'] = "\\(ga",
    ['~'] = "\\(ti", ['^'] = "\\(ha", ['"'] = "\\(dq",
};

static void print_part(const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)text[i];
        if (byte == '.' && (i == 0 || text[i - 1] == '\n'))
            fputs("\\&", stdout);
        if (byte < COUNT_OF(escapes) && escapes[byte])
            fputs(escapes[byte], stdout);
        else
            putchar(byte);
    }
}

static void print_text(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_part(text, strlen(text));
    fputs(after, stdout);
}

/* "shimmer run" has the page shimmer-run. */
static void print_page_name(const char *program, bool capitals)
{
    for (const char *at = program; *at; at++) {
        char letter = (char)(*at == ' ' ? '-' : capitals ? toupper((unsigned char)*at) : *at);
        print_part(&letter, 1);
    }
}

/* The first sentence, on one line, for apropos. */
static void print_gist(const char *summary)
{
    putchar(tolower((unsigned char)summary[0]));
    for (const char *at = summary + 1; *at && !(*at == '.' && strchr(" \n", at[1])); at++)
        print_part(*at == '\n' ? " " : at, 1);
}

void manual_print_opening(const struct usage *usage)
{
    fputs(".TH ", stdout);
    print_page_name(usage->program, true);
    fputs(" 1 \"\" \"Shimmer " SHIMMER_VERSION "\" \"Shimmer Manual\"\n.nh\n.ad l\n.SH NAME\n",
          stdout);
    print_page_name(usage->program, false);
    fputs(" \\- ", stdout);
    print_gist(usage->summary);
    print_text("\n.SH SYNOPSIS\n\\fB", usage->program, "\\fR");
    if (usage->operand)
        print_text(" \\fI", usage->operand, "\\fR");
    print_text(" [\\fIoptions\\fR]\n.SH DESCRIPTION\n", usage->summary, "\n");
}

void manual_print_paragraph(const char *text)
{
    print_text(".PP\n", text, "\n");
}

void manual_print_item(const char *term, const char *meaning)
{
    print_text(".TP\n\\fB", term, "\\fR\n");
    print_text("", meaning, "\n");
}

void manual_print_options(const struct option_spec *specs)
{
    for (const struct option_spec *spec = specs; spec->name; spec++) {
        puts(".TP");
        if (spec->letter)
            printf("\\fB\\-%c\\fR, ", spec->letter);
        print_text("\\fB\\-\\-", spec->name, "\\fR");
        if (spec->value_name)
            print_text(" \\fI", spec->value_name, "\\fR");
        print_text("\n", spec->help, "\n");
    }
}
