/* Small helpers for the commands that start other programs. */
#pragma once

#include "base/files.h"
#include "base/text.h"

/* The exit statuses with which a shell reports a program that it could not start. */
enum { HS_NOT_EXECUTABLE = 126, HS_NOT_FOUND = 127 };

/* A wait status as a shell reports it: the exit status, or 128 plus the signal. */
int hs_process_status(int how);

/* Runs a command with its standard output in the file `output`, and returns its status as a shell
 * would. The command gets SIGTERM if this process ends. */
int hs_process_run(char *const *command, int output);

/* The same, but appends the standard output to `output`. */
int hs_process_capture(char *const *command, hs_text *output);

/* The path of the `hearsay` that is running. */
hs_path hs_process_own_program(void);

/* Appends a space and the word, quoted so that a shell, or HEARSAY_SET, reads it as one word. */
void hs_process_quote(hs_text *, const char *word);

/* The environment variable, or `fallback` if it is unset or empty. */
const char *hs_process_variable(const char *name, const char *fallback);

/* Makes a private directory whose name begins with `name`, and gives its absolute path. */
bool hs_process_make_directory(const char *parent, const char *name, hs_path *);

/* Removes a directory and the files in it. */
void hs_process_remove_directory(const char *path);
