/* The threshold below which a rule must not divide by the learning rate. async_bmuf and slowmo use
 * the limit of their update instead. */
#pragma once

/* Below this, a step divided by the rate could overflow. */
static const double HS_LEAST_LEARNING_RATE = 1e-30;
