/* The table that tests of every algorithm go by. An algorithm joins it by being built in or
 * registered, as this program registers the example plug-ins and one of its own. */
#pragma once

#include <hearsay/algorithm.h>

/* Settings with a period of 2 and otherwise the defaults; NULL past the last. */
const char *every_algorithm(size_t index);

/* Those, and then each feature of the engine under some algorithm. */
const char *every_setting(size_t index);
size_t setting_count(void);

/* On four ranks. */
hearsay_plan plan_of(const char *settings);

/* If so, a run repeats to the bit only in the simulator. */
bool depends_on_timing(const char *settings);

/* Splits `text` at its spaces, in place, and returns the number of words. */
enum { MOST_WORDS = 32 };
int split_words(char *text, char *words[MOST_WORDS]);
