/* Lets the library compile for tests/gpu-check, whose machine may lack Jansson. That program reads
 * no checkpoint and no metrics, so it never has a JSON value, and any use of one ends it. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

typedef struct json_t json_t;

typedef struct {
    char text[1];
} json_error_t;

enum { JSON_REJECT_DUPLICATES, JSON_DECODE_INT_AS_REAL, json_error_out_of_memory };

static inline long without_jansson(const void *unused, ...)
{
    fputs("gpu-check is built without Jansson, and cannot read JSON\n", stderr);
    abort();
}

#define json_loadb(...) (without_jansson(__VA_ARGS__), (json_t *)NULL)
#define json_array_get json_loadb
#define json_object_get json_loadb
#define json_string_value(value) (without_jansson(value), "")
#define json_object_foreach(object, key, value)                                                    \
    for ((key) = "", (value) = NULL; (object) && without_jansson(object);)

#define json_array_size (size_t) without_jansson
#define json_object_size json_array_size
#define json_decref (void)
#define json_error_code without_jansson
#define json_integer_value without_jansson
#define json_number_value without_jansson
#define json_is_array without_jansson
#define json_is_integer without_jansson
#define json_is_number without_jansson
#define json_is_object without_jansson
#define json_is_string without_jansson
