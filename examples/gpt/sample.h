/* Text from the model. */
#pragma once

#include "settings.h"

/* Prints train.prompt, train.sample bytes that follow it, and a line's end. */
bool print_sample(model *, const settings *);
