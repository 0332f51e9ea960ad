/* The limits of a worker's Report, within which its numbers can be added up and its text shown. */
#pragma once

#include "wire.pb-c.h"

#include <stdbool.h>

bool report_is_sane(const Wire__Report *report);
