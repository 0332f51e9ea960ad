#include "engine/base/units.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool size_parse(const char *text, uint64_t *bytes)
{
    static const char prefixes[] = "KMGT";
    char *end;
    double value = strtod(text, &end);
    if (end == text || end != text + strspn(text, "0123456789."))
        return false;
    const char *unit = end + strspn(end, " ");
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        unit++;
        double base = strcasecmp(unit, "B") == 0 ? 1000 : 1024;
        for (const char *p = prefixes; p <= prefix; p++)
            value *= base;
        unit += tolower((unsigned char)*unit) == 'i';
    }
    if ((*unit && strcasecmp(unit, "B") != 0) || value >= 0x1p62)
        return false;
    *bytes = (uint64_t)value;
    return true;
}

struct short_text size_text(uint64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)bytes;
    int unit = 0;
    while (value >= 999.5) {
        value /= 1000;
        unit++;
    }
    int decimals = unit == 0 ? 0 : (value < 99.95) + (value < 9.995);
    struct short_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", decimals, value, units[unit]);
    return out;
}

struct short_text duration_text(double seconds)
{
    struct short_text out;
    int whole = seconds < 1e9 ? (int)seconds : 1000000000;
    if (seconds < 0.9995)
        snprintf(out.text, sizeof out.text, "%.*f ms", seconds < 0.00995, seconds * 1e3);
    else if (seconds < 60)
        snprintf(out.text, sizeof out.text, "%.1f s", seconds);
    else if (seconds < 3600)
        snprintf(out.text, sizeof out.text, "%d min %02d s", whole / 60, whole % 60);
    else
        snprintf(out.text, sizeof out.text, "%d h %02d min", whole / 3600, whole / 60 % 60);
    return out;
}
