/* JSON is parsed by Jansson, always through this function. */
#pragma once

#include <jansson.h>

/* As json_loadb, in the C locale whichever locale the program has chosen. */
json_t *hs_json_parse(const char *text, size_t length, size_t flags, json_error_t *);
